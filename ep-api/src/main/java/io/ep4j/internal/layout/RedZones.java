package io.ep4j.internal.layout;

import io.ep4j.DeviceId;
import io.ep4j.spi.Device;
import java.util.ServiceLoader;
import org.jspecify.annotations.Nullable;

/**
 * Red zones are gaps after tensors and after the parts of a window, in which AddressSanitizer reports any access.
 * Without them it would see a whole mapping as one valid range. They exist only under {@code tools/sanitize}, which
 * sets the system property.
 */
public final class RedZones {
    private static final @Nullable Guard GUARD = Boolean.getBoolean("io.ep4j.red-zones")
            ? ServiceLoader.load(Guard.class, RedZones.class.getClassLoader())
                    .findFirst()
                    .orElseThrow()
            : null;

    /** The minimum length of a red zone. */
    public static final int BYTES = GUARD == null ? 0 : 512;

    private RedZones() {}

    /** Makes a range a red zone until its memory is freed. */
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
