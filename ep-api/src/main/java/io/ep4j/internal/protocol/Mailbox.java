package io.ep4j.internal.protocol;

import io.ep4j.internal.abi.ReportField;
import io.ep4j.internal.abi.StatusField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.spi.Memory;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.List;
import java.util.stream.IntStream;

/** The host's end of a lane's {@link StatusField status}, which follows its argument blocks in host memory. */
public final class Mailbox {
    static final int STATUS_AT = (int) Arena.roundUp(Math.max(2L * StepBlock.BYTES, Rounds.BYTES), 256);

    private static final VarHandle LONGS = MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);
    private static final int FAILURE_AT = Struct.sizeOf(StatusField.class);
    private static final int RING_AT = FAILURE_AT + ReportField.REPORT_BYTES;
    private static final int SILENT_AT = RING_AT + StatusField.REFUSAL_RING * ReportField.REPORT_BYTES;

    private final ByteBuffer status;
    private final int ranks;

    Mailbox(Memory host, int ranks, Duration timeout) {
        status = host.view(STATUS_AT, SILENT_AT + ranks);
        this.ranks = ranks;
        LONGS.setVolatile(status, StatusField.TIMEOUT_NANOS.offset(), timeout.toNanos());
    }

    /** Returns the host memory that a lane needs. */
    public static long bytesFor(int ranks) {
        return (long) STATUS_AT + SILENT_AT + ranks;
    }

    void abort() {
        LONGS.setVolatile(status, StatusField.ABORT.offset(), 1L);
    }

    /** Acquire: pairs with the releases in fail() and publish_refusal(), which follow their reports. */
    long read(StatusField field) {
        return (long) LONGS.getAcquire(status, field.offset());
    }

    Report failure() {
        return Report.read(status, FAILURE_AT);
    }

    /** Returns the refusal with this number, which must be one of the last {@link StatusField#REFUSAL_RING}. */
    Report refusal(long number) {
        return Report.read(status, RING_AT + (int) (number % StatusField.REFUSAL_RING) * ReportField.REPORT_BYTES);
    }

    List<Integer> silentRanks() {
        return IntStream.range(0, ranks)
                .filter(rank -> status.get(SILENT_AT + rank) != 0)
                .boxed()
                .toList();
    }
}
