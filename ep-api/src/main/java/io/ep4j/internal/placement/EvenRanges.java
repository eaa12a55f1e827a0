package io.ep4j.internal.placement;

import io.ep4j.BadConfigException;
import io.ep4j.GroupSpec;

/**
 * Divides {@code total} items among ranks in contiguous ranges. The first {@code total % ranks} ranges have one more
 * item.
 */
public record EvenRanges(int total, int ranks) {
    public EvenRanges {
        if (total < 0 || ranks < 1) {
            throw new BadConfigException(
                    "cannot place " + total + " experts on " + ranks + " ranks; give at least one rank");
        }
    }

    /** Returns the ranges of a group's expert slots. */
    public static EvenRanges ofSlots(GroupSpec spec, int ranks) {
        return new EvenRanges(spec.experts() + spec.spareSlots(), ranks);
    }

    public int first(int rank) {
        return rank * (total / ranks) + Math.min(rank, total % ranks);
    }

    public int size(int rank) {
        return first(rank + 1) - first(rank);
    }
}
