package io.ep4j.internal.device.memory;

import io.ep4j.internal.device.jni.HostNative;
import io.ep4j.internal.layout.RedZones;

/** Hands red zones to AddressSanitizer, if the library was built with it. */
public final class SanitizerGuard implements RedZones.Guard {
    @Override
    public void forbid(long address, long bytes) {
        HostNative.forbid(address, bytes);
    }
}
