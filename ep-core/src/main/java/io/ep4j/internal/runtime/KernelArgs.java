package io.ep4j.internal.runtime;

import io.ep4j.internal.abi.ErrorCode;
import io.ep4j.internal.abi.ErrorField;
import io.ep4j.internal.abi.Kernel;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.spi.Device;
import io.ep4j.spi.Network;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import org.jspecify.annotations.Nullable;

/** An argument block in host memory. It is filled once, changed where a call differs, and read by each launch. */
public final class KernelArgs {
    public static final int BYTES = Struct.sizeOf(StepField.class) + ErrorField.REPORT_BYTES;

    public final Struct<StepField> fields;
    private final Struct<ErrorField> refusal;
    private final ByteBuffer text;
    private final Device device;
    private final long address;
    private final @Nullable Network network;
    private final int outbox;

    /** Takes one of a lane's two blocks, and fills in what lanes and channels have in common. */
    public KernelArgs(int slot, GroupLayout groupLayout, QueueMemory memory) {
        int start = slot * BYTES;
        ByteBuffer bytes = memory.host().view(start, BYTES);
        fields = new Struct<>(bytes, 0);
        refusal = new Struct<>(bytes, Struct.sizeOf(StepField.class));
        text = bytes.slice(BYTES - ErrorField.TEXT_BYTES, ErrorField.TEXT_BYTES);
        device = memory.device();
        address = memory.host().hostAddress() + start;

        refusal.set(ErrorField.RANK, memory.rank());
        fields.set(StepField.RANK, memory.rank());
        fields.set(StepField.RANKS, groupLayout.islands.ranks());
        fields.set(StepField.WINDOW, memory.window());
        fields.set(StepField.STATE, memory.scratch());
        fields.set(StepField.STATUS, memory.host().address() + KernelStatus.STATUS_AT);
        network = memory.network();
        outbox = memory.index();
        if (network != null) {
            long offset = groupLayout.stagingOffset(memory.index());
            fields.set(StepField.STAGING, network.staging().address() + offset);
            fields.set(StepField.STAGING_OFFSET, offset);
            fields.set(StepField.OUTBOX, network.outboxAddress(memory.index()));
            fields.set(StepField.OUTBOX_ENTRIES, network.outboxEntries());
        }
    }

    /** Makes the next call carry this complaint to every rank in place of rows; null for a sound call. */
    public void refuse(@Nullable String complaint) {
        refusal.set(ErrorField.CODE, complaint == null ? ErrorCode.NONE : ErrorCode.BAD_ARGUMENT);
        if (complaint != null) {
            byte[] bytes = fitted(complaint).getBytes(StandardCharsets.US_ASCII);
            text.put(0, bytes).put(bytes.length, (byte) 0);
        }
    }

    /** Returns a complaint as the other ranks will read it. */
    static String fitted(String complaint) {
        return complaint.substring(0, Math.min(complaint.length(), ErrorField.TEXT_BYTES - 1));
    }

    public void launch(Kernel kernel, int blocks, long stream) {
        device.launch(kernel.ordinal(), address, blocks, stream);
        if (kernel == Kernel.CHANNEL_SEND) {
            // A channel's flush takes a retired put's source to be free.
            drain(true, stream);
        }
    }

    /** Sends what the last kernel posted, where the network does not take it by itself. */
    public void drain(boolean complete, long stream) {
        if (network != null) {
            network.drain(outbox, complete, stream);
        }
    }

    public boolean drainsOnStream() {
        return network != null && network.drainsOnStream();
    }
}
