package io.ep4j.internal.abi;

import java.util.Arrays;
import java.util.List;

/**
 * The layout of a struct in which each member takes only the size of its type, with the larger members first. Kernel
 * arguments are packed, because a kernel waits for each cache line of its arguments when it first reads that line.
 */
final class Packing {
    private final int[] sizes;
    private final int[] offsets;

    Packing(Field[] members) {
        sizes = Arrays.stream(members)
                .mapToInt(member -> sizeOf(member.nativeType()))
                .toArray();
        offsets = new int[members.length];
        int next = 0;
        for (int size : List.of(Long.BYTES, Integer.BYTES, 1)) {
            for (int i = 0; i < sizes.length; i++) {
                if (sizes[i] == size) {
                    offsets[i] = next;
                    next += size;
                }
            }
        }
    }

    int bytes(Field member) {
        return sizes[member.ordinal()];
    }

    int offset(Field member) {
        return offsets[member.ordinal()];
    }

    /** Any type that is not named here is a 32-bit integer or an enum. */
    private static int sizeOf(String nativeType) {
        return nativeType.endsWith("*") || nativeType.endsWith("64_t")
                ? Long.BYTES
                : nativeType.equals("bool") ? 1 : Integer.BYTES;
    }
}
