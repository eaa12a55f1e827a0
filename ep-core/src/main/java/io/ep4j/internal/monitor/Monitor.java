package io.ep4j.internal.monitor;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicLong;

/** Tells JFR and NVTX of one rank's calls and faults, and counts them. Thread-safe. */
public final class Monitor {
    /** Whether {@link JfrEvents} may be loaded: a runtime from jlink need not have JFR. */
    static final boolean HAS_JFR = ModuleLayer.boot().findModule("jdk.jfr").isPresent();

    final String group;
    final int rank;
    private final List<CallRecorder> probes = new CopyOnWriteArrayList<>();
    private final AtomicLong rejections = new AtomicLong();
    private final AtomicLong faults = new AtomicLong();

    public Monitor(String group, int rank) {
        this.group = group;
        this.rank = rank;
    }

    public String group() {
        return group;
    }

    /** Returns a new probe for the calls of a place, as in "lane 0". */
    public CallRecorder newRecorder(String place) {
        CallRecorder recorder = new CallRecorder(this, place);
        probes.add(recorder);
        return recorder;
    }

    /** Notes the fault that has ended the group. */
    public void failed(String message) {
        faults.incrementAndGet();
        if (HAS_JFR && JfrEvents.isPossible()) {
            JfrEvents.fault(this, message);
        }
        NvtxRanges.mark(rank, message);
    }

    /** Notes a refused call, as it is thrown. */
    public void rejected(String message) {
        rejections.incrementAndGet();
        if (HAS_JFR && JfrEvents.isPossible()) {
            JfrEvents.refusal(this, message);
        }
        NvtxRanges.mark(rank, message);
    }

    Map<String, String> tags() {
        return Map.of("group", group, "rank", Integer.toString(rank));
    }

    long calls(Operation operation) {
        return probes.stream().mapToLong(recorder -> recorder.calls(operation)).sum();
    }

    long rejections() {
        return rejections.get();
    }

    long faults() {
        return faults.get();
    }
}
