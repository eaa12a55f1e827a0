package io.ep4j.internal.fault;

import io.ep4j.Fault;
import io.ep4j.internal.fault.ControlMessages.Departure;
import io.ep4j.internal.fault.ControlMessages.Notification;
import io.ep4j.internal.net.RecordCodec;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** What a rank knows of its group: who has gone, and the verdict. It passes on what is new to it. Thread-safe. */
final class FaultBroadcast {
    private final Consumer<FaultReport> ending;
    private final Consumer<byte[]> neighbours;
    private final SortedMap<Integer, Departure> departures = new ConcurrentSkipListMap<>();
    private final AtomicReference<@Nullable FaultReport> report = new AtomicReference<>();

    FaultBroadcast(Consumer<FaultReport> ending, Consumer<byte[]> neighbours) {
        this.ending = ending;
        this.neighbours = neighbours;
    }

    /** The neighbours hear first: once the caller is thrown the verdict it may exit, and must not be blamed for that. */
    void publish(FaultReport found) {
        if (report.compareAndSet(null, found)) {
            neighbours.accept(RecordCodec.encode(new Notification(List.of(found), List.of())));
            ending.accept(found);
        }
    }

    /**
     * An orderly goodbye goes no further than the leaver's neighbours, since every call waits for every rank; nor does
     * any after a verdict, when all leave.
     */
    void recordDeparture(Departure departure) {
        if (departures.putIfAbsent(departure.rank(), departure) == null
                && (departure.died() || (departure.callCounts().isEmpty() && report() == null))) {
            sendDeparture(departure);
        }
    }

    void sendDeparture(Departure departure) {
        neighbours.accept(RecordCodec.encode(new Notification(List.of(), List.of(departure))));
    }

    @Nullable
    FaultReport report() {
        return report.get();
    }

    Map<Integer, Departure> departures() {
        return departures;
    }

    boolean isDead(int rank) {
        Departure departure = departures.get(rank);
        return departure != null && departure.died();
    }

    /** Returns the ranks that the verdict blames, if it is of one of these kinds. */
    List<Integer> blamedFor(Fault.Kind... kinds) {
        FaultReport known = report();
        return known != null && List.of(kinds).contains(known.kind()) ? known.culpritRanks() : List.of();
    }
}
