package io.ep4j.internal.runtime;

import io.ep4j.internal.abi.CallKind;
import io.ep4j.internal.abi.ChannelField;
import io.ep4j.internal.abi.ErrorCode;
import io.ep4j.internal.abi.ErrorField;
import io.ep4j.internal.abi.KernelSizes;
import io.ep4j.internal.abi.StatusField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.abi.WaitKind;
import io.ep4j.internal.fault.LocalFailure;
import io.ep4j.internal.fault.Stall;
import io.ep4j.internal.fault.WatchedRank;
import io.ep4j.internal.layout.OffsetAllocator;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/** The host's end of a call queue's {@link StatusField status}, which follows the kernel arguments in host memory. */
public final class KernelStatus {
    static final int STATUS_AT =
            (int) OffsetAllocator.roundUp(Math.max(2L * KernelSizes.ARGS_BYTES, KernelSizes.ROUND_ARGS_BYTES), 256);

    private static final VarHandle LONGS = MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);
    private static final int FAILURE_AT = Struct.sizeOf(StatusField.class);
    private static final int RING_AT = FAILURE_AT + ErrorField.REPORT_BYTES;
    private static final int MARKS_AT = RING_AT + StatusField.REJECTION_RING * ErrorField.REPORT_BYTES;
    private static final List<WaitKind> WAITS = List.of(WaitKind.values());
    private static final List<CallKind> CALLS = List.of(CallKind.values());

    private final QueueContext queue;
    private final ByteBuffer status;
    private final int ranks;
    private final String queueName;

    KernelStatus(QueueContext queue, String queueName) {
        ranks = queue.groupLayout().islands.ranks();
        status = queue.host().view(STATUS_AT, MARKS_AT + ranks + 1);
        this.queue = queue;
        this.queueName = queueName;
        if (isOfChannels()) {
            // Calls on channels have no numbers, so their kernels leave this word as it is.
            LONGS.setVolatile(status, StatusField.WAITING_CALL.offset(), CallKind.CHANNEL_CALL.ordinal() + 1L);
        }
    }

    /** Gives the channels the addresses at which their kernels find the parts of a queue's status. */
    public static void writeAddresses(QueueContext queue, Struct<ChannelField> channels) {
        long start = queue.host().address() + STATUS_AT;
        channels.set(ChannelField.REPORT, start + FAILURE_AT);
        channels.set(ChannelField.REPORTED, start + StatusField.FAILED.offset());
        channels.set(ChannelField.ABORT, start + StatusField.ABORT.offset());
        channels.set(ChannelField.TIMEOUT_NANOS, start + StatusField.TIMEOUT_NANOS.offset());
        channels.set(ChannelField.WAITED_NANOS, start + StatusField.WAITED_NANOS.offset());
        channels.set(ChannelField.WAIT_MARKS, start + MARKS_AT);
    }

    private boolean isOfChannels() {
        return queue.index() == queue.groupLayout().channelsIndex();
    }

    /** Returns the bytes of host memory that a call queue needs, for its kernel arguments and its status. */
    public static long bytesFor(int ranks) {
        return (long) STATUS_AT + MARKS_AT + ranks + 1;
    }

    void setTimeout(Duration timeout) {
        LONGS.setVolatile(status, StatusField.TIMEOUT_NANOS.offset(), timeout.toNanos());
    }

    void abort() {
        LONGS.setVolatile(status, StatusField.ABORT.offset(), 1L);
    }

    /** Reads a word with acquire order. That pairs with the release by which a kernel publishes an error report. */
    long read(StatusField field) {
        return (long) LONGS.getAcquire(status, field.offset());
    }

    /** Returns the report of a rejected call. Its number must be among the last {@link StatusField#REJECTION_RING}. */
    ErrorReport rejection(long number) {
        return ErrorReport.read(
                status, RING_AT + (int) (number % StatusField.REJECTION_RING) * ErrorField.REPORT_BYTES);
    }

    /** Returns how many calls the queue has announced, which is the first word of its state on the device. */
    long announcedCalls() {
        return new ScratchImage(queue, 0, Long.BYTES).download().getLong(0);
    }

    /** Returns the error with which a kernel has ended the group on its own, if one has. */
    @Nullable
    LocalFailure localFault() {
        if (read(StatusField.FAILED) == 0) {
            return null;
        }
        if (isOfChannels()) {
            return ChannelReport.failure(
                    new Struct<>(status, FAILURE_AT),
                    queue.rank(),
                    queue.groupLayout().channels());
        }
        ErrorReport report = ErrorReport.read(status, FAILURE_AT);
        int peer = (int) report.rank();
        if (report.code() == ErrorCode.CALLS_DIFFER && report.first() < CALLS.size()) {
            Stall own = newStall(report.callNumber(), report.second(), WaitKind.ANNOUNCEMENT, List.of(), 0);
            return new LocalFailure.CallsDiffer(own, peer, CALLS.get((int) report.first()));
        }
        return switch (report.code()) {
            case TIMEOUT -> new LocalFailure.TimedOut();
            case ABORTED -> null;
            default ->
                new LocalFailure.Corrupt(
                        peer,
                        "sent a bad count, position or signal in call " + report.callNumber() + " on " + queueName);
        };
    }

    /**
     * Returns the long wait that the kernels have marked, if there is one. The kernels may be changing the marks, so
     * one reading can mix two waits. A wait that lasts gives the same reading each time.
     */
    @Nullable
    Stall currentWait(WatchedRank rank) {
        if (localFault() instanceof LocalFailure.CallsDiffer differ) {
            return differ.own();
        }
        long waiting = read(StatusField.WAITING_CALL);
        int earliest = Integer.MAX_VALUE;
        for (int peer = 0; peer <= ranks && waiting != 0; peer++) {
            int mark = status.get(MARKS_AT + peer);
            // A rank's mark for itself means that a block is waiting for its own grid. Any wait for a peer explains
            // more, and so takes precedence.
            earliest = mark == 0 ? earliest : Math.min(earliest, peer == queue.rank() ? mark + WAITS.size() : mark);
        }
        if (earliest == Integer.MAX_VALUE) {
            return null;
        }
        WaitKind wait = WAITS.get((earliest - 1) % WAITS.size());
        List<Integer> peers = new ArrayList<>(wait == WaitKind.OUTBOX ? rank.peersWithPendingPuts() : List.of());
        for (int peer = 0; peer < ranks; peer++) {
            if (status.get(MARKS_AT + peer) == earliest) {
                peers.add(peer);
            }
        }
        long millis = TimeUnit.NANOSECONDS.toMillis(Math.max(0, read(StatusField.WAITED_NANOS)));
        return newStall(waiting >>> Byte.SIZE, (waiting & 0xff) - 1, wait, peers, millis);
    }

    private Stall newStall(long number, long call, WaitKind wait, List<Integer> unheard, long millis) {
        List<Integer> peers = wait == WaitKind.ANNOUNCEMENT
                ? unheard.stream().map(queue::announcerOf).distinct().sorted().toList()
                : unheard;
        return new Stall(queue.index(), queueName, number, CALLS.get((int) call), wait, unheard, peers, millis);
    }
}
