package io.ep4j.internal.monitor;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicLong;

/** Counts one rank's calls, rejections and faults, and reports them to JFR and NVTX. Thread-safe. */
public final class Monitor {
    /** Whether {@link JfrEvents} may be loaded. A runtime made by jlink may lack JFR. */
    static final boolean HAS_JFR = ModuleLayer.boot().findModule("jdk.jfr").isPresent();

    final String group;
    final int rank;
    private final List<CallRecorder> recorders = new CopyOnWriteArrayList<>();
    private final AtomicLong rejections = new AtomicLong();
    private final AtomicLong faults = new AtomicLong();

    public Monitor(String group, int rank) {
        this.group = group;
        this.rank = rank;
    }

    public String group() {
        return group;
    }

    /** Returns a new recorder for the call queue of this name, such as "lane 0". */
    public CallRecorder newRecorder(String queueName) {
        CallRecorder recorder = new CallRecorder(this, queueName);
        recorders.add(recorder);
        return recorder;
    }

    /** Records the fault that has ended the group. */
    public void failed(String message) {
        faults.incrementAndGet();
        if (HAS_JFR && JfrEvents.isRecorderStarted()) {
            JfrEvents.fault(this, message);
        }
        NvtxRanges.mark(rank, message);
    }

    /** Records a rejected call, when its exception is thrown. */
    public void rejected(String message) {
        rejections.incrementAndGet();
        if (HAS_JFR && JfrEvents.isRecorderStarted()) {
            JfrEvents.rejection(this, message);
        }
        NvtxRanges.mark(rank, message);
    }

    Map<String, String> tags() {
        return Map.of("group", group, "rank", Integer.toString(rank));
    }

    long calls(Operation operation) {
        return recorders.stream()
                .mapToLong(recorder -> recorder.calls(operation))
                .sum();
    }

    long rejections() {
        return rejections.get();
    }

    long faults() {
        return faults.get();
    }
}
