/** Memory that threads and processes share, for both devices. Start at {@link io.ep4j.internal.device.memory.SharedMapping}. */
@NullMarked
package io.ep4j.internal.device.memory;

import org.jspecify.annotations.NullMarked;
