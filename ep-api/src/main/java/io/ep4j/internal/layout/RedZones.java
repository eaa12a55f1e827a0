package io.ep4j.internal.layout;

import io.ep4j.DeviceId;
import io.ep4j.spi.Device;
import java.util.ServiceLoader;
import org.jspecify.annotations.Nullable;

/**
 * Gaps after the parts of a window and after tensors, which AddressSanitizer is told to guard: by itself it sees a mapping
 * as one piece. They exist only under {@code tools/sanitize}, which sets the system property.
 */
public final class RedZones {
    private static final @Nullable Guard GUARD = Boolean.getBoolean("io.ep4j.red-zones")
            ? ServiceLoader.load(Guard.class, RedZones.class.getClassLoader())
                    .findFirst()
                    .orElseThrow()
            : null;

    /** The least length of a gap. */
    public static final int BYTES = GUARD == null ? 0 : 512;

    private RedZones() {}

    /** Forbids a range until its memory is freed. */
    public static void guard(Device device, long start, long end) {
        if (GUARD != null && device.id().equals(DeviceId.CPU)) {
            GUARD.forbid(start, end - start);
        }
    }

    /** The service that ep-native provides. */
    public interface Guard {
        void forbid(long address, long bytes);
    }
}
