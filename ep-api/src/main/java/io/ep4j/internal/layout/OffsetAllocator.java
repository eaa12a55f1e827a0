package io.ep4j.internal.layout;

import io.ep4j.spi.Device;
import java.util.ArrayList;
import java.util.List;

/**
 * Lays out the parts of one piece of memory at consecutive, aligned offsets. A size that overflows throws {@link
 * ArithmeticException}.
 */
public final class OffsetAllocator {

    /** Every part starts on a multiple of this, as memory from {@code cudaMalloc} does. */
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

    /** Tells AddressSanitizer to guard the red zones between the parts, for memory that starts at this address. */
    public void guardRedZones(Device device, long address) {
        redZones.forEach(zone -> RedZones.guard(device, address + zone[0], address + zone[1]));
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
