/**
 * The memory layouts that Java and the kernels share. Each is defined once, here; the native build writes them out as a
 * C++ header. Depends on the public enums alone.
 */
@NullMarked
package io.ep4j.internal.abi;

import org.jspecify.annotations.NullMarked;
