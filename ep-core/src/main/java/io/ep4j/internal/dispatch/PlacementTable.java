package io.ep4j.internal.dispatch;

import io.ep4j.ExpertPlacement;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.placement.EvenRanges;
import io.ep4j.internal.runtime.QueueContext;
import io.ep4j.internal.runtime.ScratchImage;
import java.nio.ByteBuffer;
import java.nio.LongBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;

/** A lane's table of replicas and its load counters, which are both in the lane's scratch memory. */
public final class PlacementTable {
    private final GroupLayout groupLayout;
    private final QueueContext queue;
    private final long stream;
    private final EvenRanges slots;
    private final ScratchImage counters;

    PlacementTable(QueueContext queue, long stream) {
        this.stream = stream;
        groupLayout = queue.groupLayout();
        this.queue = queue;
        slots = groupLayout.capacity.expertSlots();
        counters = new ScratchImage(
                queue, groupLayout.scratch.slotLoadsAt, (long) (slots.total() + slots.ranks()) * Long.BYTES);
    }

    /**
     * Uploads a valid placement as the {@link io.ep4j.internal.abi.LaneField#REPLICA_TABLE}. This rank chooses among an
     * expert's replicas in its own island, or among all replicas if its island has none. An expert that no rank holds
     * gets slot -1. The lane's stream must be idle.
     */
    public void install(ExpertPlacement placement) {
        int experts = groupLayout.capacity.spec().experts();
        List<List<Integer>> inIsland = lists(experts);
        List<List<Integer>> elsewhere = lists(experts);
        for (int rank = 0; rank < slots.ranks(); rank++) {
            int slot = slots.first(rank);
            for (int expert : placement.expertsOn(rank)) {
                (groupLayout.islands.sameIsland(queue.rank(), rank) ? inIsland : elsewhere)
                        .get(expert)
                        .add(slot++);
            }
        }
        ScratchImage image = new ScratchImage(
                queue, groupLayout.scratch.replicaTableAt, (2L * experts + slots.total()) * Integer.BYTES);
        ByteBuffer table = image.bytes;
        int listAt = 2 * experts;
        for (int expert = 0; expert < experts; expert++) {
            List<Integer> replicas = (inIsland.get(expert).isEmpty() ? elsewhere : inIsland).get(expert);
            int only = replicas.isEmpty() ? -1 : replicas.get(0);
            table.putInt(2 * expert * Integer.BYTES, replicas.size());
            table.putInt((2 * expert + 1) * Integer.BYTES, replicas.size() > 1 ? listAt : only);
            for (int slot : replicas) {
                table.putInt(listAt++ * Integer.BYTES, slot);
            }
        }
        image.upload(stream);
    }

    /**
     * Adds the current counters to the arrays: the tokens sent to each expert slot, and the time waited for each rank.
     */
    public synchronized void addCounts(long[] tokensPerSlot, long[] waitNanos) {
        LongBuffer values = counters.download().asLongBuffer();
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
