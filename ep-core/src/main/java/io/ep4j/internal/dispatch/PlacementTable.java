package io.ep4j.internal.dispatch;

import io.ep4j.DataType;
import io.ep4j.ExpertPlacement;
import io.ep4j.Tensor;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.placement.EvenRanges;
import io.ep4j.internal.runtime.QueueMemory;
import java.nio.ByteBuffer;
import java.nio.LongBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;

/** A lane's placement table and load counters, in its scratch memory. */
public final class PlacementTable {
    private final GroupLayout groupLayout;
    private final QueueMemory memory;
    private final long stream;
    private final Duration timeout;
    private final EvenRanges slots;
    private final ByteBuffer counters;
    private final long countersAddress;

    PlacementTable(GroupLayout groupLayout, QueueMemory memory, long stream, Duration timeout) {
        this.stream = stream;
        this.timeout = timeout;
        this.groupLayout = groupLayout;
        this.memory = memory;
        slots = groupLayout.capacity.expertSlots();
        counters = LaneSetup.image((long) (slots.total() + slots.ranks()) * Long.BYTES);
        countersAddress =
                Tensor.ofBuffer(counters, DataType.UINT8, counters.capacity()).address();
    }

    /**
     * Uploads this rank's view of a sound placement: for each expert, how many slots it chooses from, and then that slot,
     * or where in the table they are listed, or -1 for an expert that no rank holds. The lane must have been drained.
     */
    public void install(ExpertPlacement placement) {
        int experts = groupLayout.capacity.spec().experts();
        List<List<Integer>> near = lists(experts);
        List<List<Integer>> far = lists(experts);
        for (int rank = 0; rank < slots.ranks(); rank++) {
            int slot = slots.first(rank);
            for (int expert : placement.expertsOn(rank)) {
                (groupLayout.islands.sameIsland(memory.rank(), rank) ? near : far)
                        .get(expert)
                        .add(slot++);
            }
        }
        ByteBuffer table = LaneSetup.image((2L * experts + slots.total()) * Integer.BYTES);
        int listed = 2 * experts;
        for (int expert = 0; expert < experts; expert++) {
            List<Integer> choices = (near.get(expert).isEmpty() ? far : near).get(expert);
            int only = choices.isEmpty() ? -1 : choices.get(0);
            table.putInt(2 * expert * Integer.BYTES, choices.size());
            table.putInt((2 * expert + 1) * Integer.BYTES, choices.size() > 1 ? listed : only);
            for (int slot : choices) {
                table.putInt(listed++ * Integer.BYTES, slot);
            }
        }
        LaneSetup.upload(table, memory, groupLayout.scratch.replicaTableAt, stream, timeout);
    }

    /** Adds the tokens sent to each slot, and the nanoseconds waited for each rank, as they stand. */
    public synchronized void addCounts(long[] tokensPerSlot, long[] waitNanos) {
        memory.device()
                .readNow(countersAddress, memory.scratch() + groupLayout.scratch.countersAt, counters.capacity());
        LongBuffer values = counters.asLongBuffer();
        for (long[] sums : List.of(tokensPerSlot, waitNanos)) {
            for (int i = 0; i < sums.length; i++) {
                sums[i] += values.get();
            }
        }
    }

    private static List<List<Integer>> lists(int count) {
        return IntStream.range(0, count)
                .<List<Integer>>mapToObj(i -> new ArrayList<>())
                .toList();
    }
}
