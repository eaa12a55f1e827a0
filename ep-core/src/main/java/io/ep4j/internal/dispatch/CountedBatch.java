package io.ep4j.internal.dispatch;

import io.ep4j.BatchBuffers;
import io.ep4j.CountedDispatch;
import io.ep4j.RoutingHandle;
import io.ep4j.internal.layout.HandleLayout;
import io.ep4j.internal.layout.OwnedRounds;
import java.nio.IntBuffer;

/** An owned dispatch between its count and its rounds. */
final class CountedBatch implements CountedDispatch {
    final OwnedDispatch.Inputs inputs;
    final HandleLayout handleLayout;
    private final ExpertLane lane;
    private final int rowCount;
    private final int[] expertCounts;

    /** Reads the result of the count, which the host has just waited for. */
    CountedBatch(ExpertLane lane, OwnedDispatch.Inputs inputs, OwnedRounds rounds, int rowCount, IntBuffer hostCounts) {
        this.lane = lane;
        this.inputs = inputs;
        this.rowCount = rowCount;
        int mostTokens = hostCounts.get();
        int mostRows = hostCounts.get();
        expertCounts = new int[(int) inputs.format().expertCounts.size(0)];
        hostCounts.get(expertCounts);
        handleLayout = rounds.handle(mostTokens, mostRows, rowCount);
    }

    @Override
    public int rowCount() {
        return rowCount;
    }

    @Override
    public int[] expertCounts() {
        return expertCounts.clone();
    }

    @Override
    public long handleBytes() {
        return handleLayout.bytes;
    }

    @Override
    public RoutingHandle receive(BatchBuffers buffers) {
        return lane.receiveCounted(this, buffers);
    }
}
