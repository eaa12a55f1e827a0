/**
 * Tensors in host memory, and the safetensors files that hold them. Start at {@link
 * io.ep4j.internal.cli.tensor.HostTensor}.
 */
@NullMarked
package io.ep4j.internal.cli.tensor;

import org.jspecify.annotations.NullMarked;
