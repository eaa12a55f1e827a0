package io.ep4j.internal.fault;

import io.ep4j.Fault;
import io.ep4j.internal.fault.ControlMessages.Departure;
import io.ep4j.internal.fault.ControlMessages.Notification;
import io.ep4j.internal.net.RecordCodec;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Holds what a rank knows of its group: which ranks have departed, and the fault report. It forwards what is new to the
 * neighbours, so that it floods the group. Thread-safe.
 */
final class FaultBroadcast {
    private final Consumer<FaultReport> endGroup;
    private final Consumer<byte[]> notifyNeighbours;
    private final Map<Integer, Departure> departures = new ConcurrentSkipListMap<>();
    private final AtomicReference<@Nullable FaultReport> report = new AtomicReference<>();

    FaultBroadcast(Consumer<FaultReport> endGroup, Consumer<byte[]> notifyNeighbours) {
        this.endGroup = endGroup;
        this.notifyNeighbours = notifyNeighbours;
    }

    /**
     * Ends the group with this report, unless there is an earlier one. The neighbours are notified first, because the
     * application may exit as soon as it gets the exception, and this rank must not be blamed for that.
     */
    void publish(FaultReport found) {
        if (report.compareAndSet(null, found)) {
            notifyNeighbours.accept(RecordCodec.encode(new Notification(List.of(found), List.of())));
            endGroup.accept(found);
        }
    }

    /**
     * Records a departure, and forwards it if it is a death or an abort. An orderly close need not go beyond the
     * closing rank's neighbours: every call waits for every rank, so a neighbour notices any call that comes too late.
     * An abort after a fault report is not forwarded either, since all ranks leave then.
     */
    void recordDeparture(Departure departure) {
        if (departures.putIfAbsent(departure.rank(), departure) == null
                && (departure.died() || (departure.callCounts().isEmpty() && report() == null))) {
            sendDeparture(departure);
        }
    }

    void sendDeparture(Departure departure) {
        notifyNeighbours.accept(RecordCodec.encode(new Notification(List.of(), List.of(departure))));
    }

    @Nullable
    FaultReport report() {
        return report.get();
    }

    /** Returns the known departures by rank, ascending. */
    Map<Integer, Departure> departures() {
        return departures;
    }

    boolean isDead(int rank) {
        Departure departure = departures.get(rank);
        return departure != null && departure.died();
    }

    /** Returns the fault report's culprits if the report is of one of these kinds, and otherwise none. */
    List<Integer> blamedFor(Fault.Kind... kinds) {
        FaultReport known = report();
        return known != null && List.of(kinds).contains(known.kind()) ? known.culpritRanks() : List.of();
    }
}
