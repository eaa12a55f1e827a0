package io.ep4j.internal.dispatch;

import io.ep4j.internal.abi.Phase;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.runtime.KernelArgs;
import io.ep4j.internal.runtime.LaunchConfig;
import io.ep4j.internal.runtime.QueueMemory;
import io.ep4j.internal.runtime.QueueStream;

/**
 * The low-latency protocol. A send half waits for no one: dispatch writes records into its peers' inboxes, and combine
 * pushes rows to other islands. Inside an island combine pulls, which moves a third fewer bytes than a push through
 * an inbox. Two inboxes, used in turn, are enough: every call signals every peer, and a lane receives before it sends
 * again.
 */
final class LowLatencySchedule extends Schedule {
    LowLatencySchedule(
            KernelArgs step, GroupLayout groupLayout, QueueMemory memory, LaunchConfig launch, QueueStream stream) {
        super(step, groupLayout.lowLatency, launch.decodeBlocks(), memory, launch, stream);
    }

    @Override
    void sendDispatch() {
        send(Phase.ROUTE, 0, false);
        send(Phase.SCATTER, 0, false);
    }

    @Override
    void receiveDispatch() {
        receive(Phase.COMPUTE_OFFSETS, 0, false);
        receive(Phase.FORWARD, 0, false);
    }

    @Override
    void sendCombine() {
        send(Phase.LOCAL_REDUCE, 0, false);
        if (networked) {
            send(Phase.GATEWAY_REDUCE, 0, false);
        }
    }

    @Override
    void receiveCombine() {
        receive(Phase.FINAL_REDUCE, 0, true);
    }
}
