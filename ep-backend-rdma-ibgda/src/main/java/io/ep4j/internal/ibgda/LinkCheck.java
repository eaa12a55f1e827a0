package io.ep4j.internal.ibgda;

import io.ep4j.SetupException;
import io.ep4j.internal.abi.PutField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.text.Format;
import java.nio.ByteBuffer;
import java.util.List;

/**
 * A put with a signal over every link, as a group opens. It uses a slot for each rank, past the end of the staging: a
 * word of data, then a signal. A rank's own slot is its source.
 */
record LinkCheck(long stagingBytes, int rank, List<Integer> peers) {
    private static final int SLOT = 16;
    private static final long MARK = 0x6570346aL << 32;

    /** Returns the size of the staging with the slots. */
    static long heapBytes(long stagingBytes, int ranks) {
        return startOf(stagingBytes) + slotBytes(ranks);
    }

    static int slotBytes(int ranks) {
        return ranks * SLOT;
    }

    private static long startOf(long stagingBytes) {
        return (stagingBytes + SLOT - 1) & -SLOT;
    }

    long start() {
        return startOf(stagingBytes);
    }

    /** Writes this rank's source into zeroed slots, and its puts into a zeroed outbox. */
    void write(ByteBuffer slots, ByteBuffer outbox) {
        long mine = start() + (long) rank * SLOT;
        slots.putLong(rank * SLOT, MARK + rank);
        for (int i = 0; i < peers.size(); i++) {
            Struct<PutField> put = new Struct<>(outbox, PutField.RING_OFFSET + i * PutField.PUT_BYTES);
            put.set(PutField.STAMP, i + 1L);
            put.set(PutField.PEER, peers.get(i).longValue());
            put.set(PutField.SOURCE, mine);
            put.set(PutField.DESTINATION, mine);
            put.set(PutField.BYTES, Long.BYTES);
            put.set(PutField.SIGNAL_OFFSET, mine + Long.BYTES);
            put.set(PutField.SIGNAL_VALUE, MARK - rank);
        }
    }

    void verify(ByteBuffer slots) {
        List<Integer> silent = peers.stream()
                .filter(peer -> slots.getLong(peer * SLOT) != MARK + peer
                        || slots.getLong(peer * SLOT + Long.BYTES) != MARK - peer)
                .toList();
        if (!silent.isEmpty()) {
            throw new SetupException("a test put from " + Format.ranks(silent)
                    + " did not arrive whole; check the NICs with ep doctor, or set network.backend = proxy");
        }
    }
}
