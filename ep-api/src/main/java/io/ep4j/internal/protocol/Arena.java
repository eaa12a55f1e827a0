package io.ep4j.internal.protocol;

/** Hands out consecutive, aligned offsets. Sizes that overflow throw {@link ArithmeticException}. */
final class Arena {
    private static final int ALIGNMENT = 256;

    private long size;

    /** Reserves the product of the factors, in bytes, and returns its offset. */
    long take(long... factors) {
        long bytes = 1;
        for (long factor : factors) {
            bytes = Math.multiplyExact(bytes, factor);
        }
        long offset = size;
        size = roundUp(Math.addExact(size, bytes), ALIGNMENT);
        return offset;
    }

    long size() {
        return size;
    }

    static long roundUp(long value, long multiple) {
        return divideUp(value, multiple) * multiple;
    }

    static long divideUp(long value, long divisor) {
        return Math.addExact(value, divisor - 1) / divisor;
    }
}
