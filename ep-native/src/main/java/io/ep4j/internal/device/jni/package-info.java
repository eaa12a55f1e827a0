/**
 * The JavaCPP bindings of the C++ code in {@code src/main/native}. Start at {@link
 * io.ep4j.internal.device.jni.HostNative}. The first use of a class loads its native library. This package depends on
 * JavaCPP and on the engine's library loader and profiler interface, and on no other package of this module.
 */
@NullMarked
package io.ep4j.internal.device.jni;

import org.jspecify.annotations.NullMarked;
