package io.ep4j.internal.dispatch;

import io.ep4j.internal.abi.Phase;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.runtime.KernelArgs;
import io.ep4j.internal.runtime.LaunchConfig;
import io.ep4j.internal.runtime.QueueMemory;
import io.ep4j.internal.runtime.QueueStream;

/**
 * The throughput protocol. Ranks exchange counts, which is also the barrier that frees their windows and staging; then
 * rows go straight to their final places, and combine pulls them back. Between islands a token crosses once, to a
 * gateway, in chunks: a rank packs a few chunks ahead of the one that it forwards, so the wire is never idle.
 */
final class ThroughputSchedule extends Schedule {
    private final int lead;

    ThroughputSchedule(
            KernelArgs step, GroupLayout groupLayout, QueueMemory memory, LaunchConfig launch, QueueStream stream) {
        super(step, groupLayout.throughput, launch.throughputBlocks(), memory, launch, stream);
        lead = Math.min(launch.chunkLead(), chunking.chunks());
    }

    @Override
    void sendDispatch() {
        send(Phase.ROUTE, 0, false);
        receive(Phase.COMPUTE_OFFSETS, 0, false);
        if (!networked) {
            send(Phase.SCATTER, 0, true);
            return;
        }
        int chunks = chunking.chunks();
        for (int chunk = 0; chunk < chunks + lead; chunk++) {
            if (chunk < chunks) {
                send(Phase.SCATTER, chunk, false);
            }
            if (chunk >= lead) {
                receive(Phase.FORWARD, chunk - lead, chunk - lead == chunks - 1);
                launch();
            }
        }
    }

    @Override
    void receiveDispatch() {
        receive(Phase.EXPAND, 0, false);
    }

    @Override
    void sendCombine() {
        send(Phase.LOCAL_REDUCE, 0, false);
    }

    @Override
    void receiveCombine() {
        int chunks = chunking.chunks();
        for (int chunk = 0; chunk < chunks + lead; chunk++) {
            if (chunk < chunks && networked) {
                receive(Phase.GATEWAY_REDUCE, chunk, false);
            }
            if (chunk >= lead) {
                receive(Phase.FINAL_REDUCE, chunk - lead, chunk - lead == chunks - 1);
                launch();
            }
        }
    }
}
