/**
 * The structs, enums and constants that Java and the kernels share. Each is defined once, here, and the native build
 * writes them out as the C++ header {@code abi.h}. Start at {@link io.ep4j.internal.abi.Phase} and {@link
 * io.ep4j.internal.abi.LaneField}. This package depends on the facade's enums alone.
 */
@NullMarked
package io.ep4j.internal.abi;

import org.jspecify.annotations.NullMarked;
