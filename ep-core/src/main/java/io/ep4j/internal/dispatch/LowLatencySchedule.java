package io.ep4j.internal.dispatch;

import io.ep4j.internal.abi.Phase;
import io.ep4j.internal.runtime.CallTracker;
import io.ep4j.internal.runtime.KernelArgs;
import io.ep4j.internal.runtime.QueueContext;
import io.ep4j.internal.runtime.QueueStream;

/**
 * The low-latency protocol. The send half of a call waits for no peer: dispatch writes records into its peers' inboxes,
 * and combine pushes partial sums to other islands. Inside an island, combine loads the outputs from the peers'
 * windows, which moves a third fewer bytes than pushing them through an inbox.
 *
 * <p>Two inboxes, used alternately, are enough, because every call signals every peer and a lane receives before it
 * sends again.
 */
final class LowLatencySchedule extends Schedule {
    LowLatencySchedule(KernelArgs args, QueueContext queue, QueueStream stream, CallTracker tracker) {
        super(args, true, queue, stream, tracker);
    }

    @Override
    void sendDispatch() {
        add(Phase.ROUTE, 0, false);
        add(Phase.SCATTER, 0, false);
    }

    @Override
    void receiveDispatch() {
        addWaiting(Phase.COMPUTE_OFFSETS, 0, false);
        addWaiting(Phase.FORWARD, 0, false);
    }

    @Override
    void sendCombine() {
        add(Phase.LOCAL_REDUCE, 0, false);
        if (networked && !bringsWeights()) {
            add(Phase.GATEWAY_REDUCE, 0, false);
        }
    }

    @Override
    void receiveCombine() {
        // A gateway must wait for the weights of a combine that brings its own, and the send half may not wait.
        if (networked && bringsWeights()) {
            addWaiting(Phase.GATEWAY_REDUCE, 0, false);
        }
        addWaiting(Phase.FINAL_REDUCE, 0, true);
    }
}
