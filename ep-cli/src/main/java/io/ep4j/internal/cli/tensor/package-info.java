/**
 * Tensors in host memory, and the safetensors files that hold them. Start at {@link
 * io.ep4j.internal.cli.tensor.HostTensor}. This package depends on the public API, on the package {@code common} and on
 * Jackson.
 */
@NullMarked
package io.ep4j.internal.cli.tensor;

import org.jspecify.annotations.NullMarked;
