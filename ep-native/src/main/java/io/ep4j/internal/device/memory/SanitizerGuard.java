package io.ep4j.internal.device.memory;

import io.ep4j.internal.device.jni.HostNative;
import io.ep4j.internal.layout.RedZones;

/**
 * Marks red zones as inaccessible for AddressSanitizer. It does nothing unless the native library was built with that
 * sanitizer.
 */
public final class SanitizerGuard implements RedZones.Guard {
    @Override
    public void forbid(long address, long bytes) {
        HostNative.forbid(address, bytes);
    }
}
