package io.ep4j.internal.layout;

import io.ep4j.spi.Device;
import java.util.ArrayList;
import java.util.List;

/** Hands out consecutive, aligned offsets. Sizes that overflow throw {@link ArithmeticException}. */
public final class OffsetAllocator {
    private static final int ALIGNMENT = 256;

    /** The start and end of each red zone. */
    private final List<long[]> redZones = new ArrayList<>();

    private long size;

    /** Reserves the product of the factors, in bytes, and returns its offset. */
    long reserve(long... factors) {
        long bytes = 1;
        for (long factor : factors) {
            bytes = Math.multiplyExact(bytes, factor);
        }
        long offset = size;
        long end = Math.addExact(size, bytes);
        size = roundUp(Math.addExact(end, RedZones.BYTES), ALIGNMENT);
        if (RedZones.BYTES > 0) {
            redZones.add(new long[] {end, size});
        }
        return offset;
    }

    /** Forbids what lies between the parts, for memory at this address. */
    public void guardRedZones(Device device, long address) {
        redZones.forEach(gap -> RedZones.guard(device, address + gap[0], address + gap[1]));
    }

    long size() {
        return size;
    }

    public static long roundUp(long value, long multiple) {
        return divideUp(value, multiple) * multiple;
    }

    public static long divideUp(long value, long divisor) {
        return Math.addExact(value, divisor - 1) / divisor;
    }
}
