package io.ep4j.internal.runtime;

import io.ep4j.DataType;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.Field;
import io.ep4j.internal.abi.LaneField;
import io.ep4j.internal.abi.PeerField;
import io.ep4j.internal.abi.Struct;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * A host copy of a range of a call queue's scratch memory. The host builds tables in it and uploads them, or downloads
 * counters into it.
 */
public final class ScratchImage {
    /** The range's bytes, which are little-endian and start as zeros. */
    public final ByteBuffer bytes;

    private final QueueContext queue;
    private final Tensor onHost;
    private final Tensor onDevice;

    public ScratchImage(QueueContext queue, long offset, long length) {
        this(queue.scratch() + offset, length, queue);
    }

    private ScratchImage(long address, long length, QueueContext queue) {
        this.queue = queue;
        bytes = ByteBuffer.allocateDirect(Math.toIntExact(length)).order(ByteOrder.LITTLE_ENDIAN);
        onHost = Tensor.ofBuffer(bytes, DataType.UINT8, length);
        onDevice = Tensor.ofAddress(address, queue.device().id(), DataType.UINT8, length);
    }

    /** Returns the image of a range outside the scratch memory, at an address that the device can use. */
    public static ScratchImage at(QueueContext queue, long address, long length) {
        return new ScratchImage(address, length, queue);
    }

    /** Returns one entry of a table of structs that starts at an offset of the image. */
    public <F extends Field> Struct<F> entry(Class<F> members, long tableAt, int index) {
        return new Struct<>(bytes, (int) tableAt + index * Struct.sizeOf(members));
    }

    /**
     * Writes {@link LaneField#RANK_ORDER} at an offset of the image, and the arguments that go with it.
     *
     * @param island the ranks of this rank's island, in the order that the queue wants
     */
    public void writeRankOrder(long orderAt, int[] island, Struct<LaneField> lane) {
        RemotePeers remote = queue.remotePeers();
        bytes.position((int) orderAt)
                .asIntBuffer()
                .put(island)
                .put(remote == null ? new int[0] : remote.announcedRanks(queue.relaysToIsland(), lane));
        lane.set(LaneField.RANK_ORDER, addressOf(orderAt));
    }

    /** Writes the table of {@link PeerField peers} at an offset of the image, and returns its device address. */
    public long writePeers(long tableAt, int[] outLinks) {
        for (int peer = 0; peer < outLinks.length; peer++) {
            Struct<PeerField> entry = entry(PeerField.class, tableAt, peer);
            entry.set(PeerField.WINDOW, queue.windowOf(peer));
            entry.set(PeerField.OUT_LINK, outLinks[peer]);
        }
        return addressOf(tableAt);
    }

    /** Returns the device address of an offset of the image. */
    public long addressOf(long offset) {
        return onDevice.address() + offset;
    }

    /** Copies the image to the device, and waits for the copy. */
    public void upload(long stream) {
        TensorCopy copy = new TensorCopy(onHost, onDevice, queue.rank(), queue.device());
        queue.failure().useDevice(() -> copy.run(stream, queue.launch().hostTimeout()));
    }

    /** Reads the range as it stands, without waiting for any stream, and returns {@link #bytes}. */
    public ByteBuffer download() {
        queue.failure().useDevice(() -> queue.device().readNow(onHost.address(), onDevice.address(), bytes.capacity()));
        return bytes;
    }
}
