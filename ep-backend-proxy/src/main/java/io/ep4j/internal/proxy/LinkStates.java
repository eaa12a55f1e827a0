package io.ep4j.internal.proxy;

import io.ep4j.SetupException;
import io.ep4j.spi.NetworkBackend.FaultListener;
import io.ep4j.topology.Plan;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicIntegerArray;
import org.jspecify.annotations.Nullable;

/**
 * Which of a rank's links are up, and whether the end of one is a fault. A transport cannot tell a peer that closed from
 * one that died, so its report waits a moment for the peer's goodbye on the {@link Lifelines}. Any thread may use it.
 */
final class LinkStates implements FaultListener {
    private static final long GOODBYE_GRACE_NANOS = TimeUnit.MILLISECONDS.toNanos(500);
    private static final int UP = 0;
    private static final int SUSPECT = 1;
    private static final int ENDED = 2;

    private record Loss(int peer, String cause, @Nullable Throwable error, long seenAt) {}

    private final Plan plan;
    private final int rank;
    private final FaultListener group;
    private final AtomicIntegerArray states;
    private final Map<Integer, Loss> suspects = new HashMap<>();
    private final List<Loss> setupLosses = new ArrayList<>();
    private boolean established;

    LinkStates(Plan plan, int rank, FaultListener group) {
        this.plan = plan;
        this.rank = rank;
        this.group = group;
        states = new AtomicIntegerArray(plan.ranks());
    }

    boolean isUp(int peer) {
        return states.get(peer) == UP;
    }

    /** Takes a transport's report. */
    @Override
    public synchronized void linkLost(int peer, String cause, @Nullable Throwable error) {
        if (!established) {
            fail(peer, cause, error);
        } else if (states.compareAndSet(peer, UP, SUSPECT)) {
            suspects.put(peer, new Loss(peer, cause, error, System.nanoTime()));
        }
    }

    /** Ends a link with a fault, unless it has ended. */
    synchronized void fail(int peer, String cause, @Nullable Throwable error) {
        suspects.remove(peer);
        if (states.getAndSet(peer, ENDED) != ENDED) {
            Loss loss = new Loss(peer, cause, error, System.nanoTime());
            if (established) {
                group.linkLost(peer, describe(loss), error);
            } else {
                setupLosses.add(loss);
            }
        }
    }

    /** Reports a fault of this rank's own, which ends every link. */
    synchronized void failAll(String cause, @Nullable Throwable error) {
        for (int peer : TransportPeers.peersOf(plan, rank)) {
            fail(peer, cause, error);
        }
    }

    /** Ends a link whose peer said goodbye. */
    synchronized void left(int peer) {
        suspects.remove(peer);
        states.set(peer, ENDED);
    }

    /** Ends every link with no fault, so that closing waits for nothing. */
    synchronized void abandonAll() {
        for (int peer = 0; peer < states.length(); peer++) {
            left(peer);
        }
    }

    /** Turns the reports that no goodbye has explained in time into faults. */
    synchronized void judgeSuspects() {
        if (suspects.isEmpty()) {
            return;
        }
        for (Loss loss : List.copyOf(suspects.values())) {
            if (System.nanoTime() - loss.seenAt() > GOODBYE_GRACE_NANOS) {
                fail(loss.peer(), loss.cause(), loss.error());
            }
        }
    }

    /** Throws if a link has failed during setup. */
    synchronized void requireAllUp() {
        if (!setupLosses.isEmpty()) {
            Loss first = setupLosses.get(0);
            List<Integer> others =
                    setupLosses.stream().skip(1).map(Loss::peer).sorted().toList();
            String more = others.isEmpty() ? "" : " (its links to ranks " + others + " failed too)";
            throw new SetupException(describe(first) + more, first.error());
        }
    }

    /** Ends setup: from now on faults go to the group, as do those that came after the last agreement. */
    synchronized void established() {
        established = true;
        for (Loss loss : setupLosses) {
            // A peer that was quicker may have finished and closed already.
            states.set(loss.peer(), SUSPECT);
            suspects.put(loss.peer(), loss);
        }
    }

    private String describe(Loss loss) {
        return TransportPeers.describe(plan, rank, loss.peer()) + " failed: " + loss.cause();
    }
}
