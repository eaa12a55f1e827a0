package io.ep4j.internal.dispatch;

import io.ep4j.internal.abi.BatchField;
import io.ep4j.internal.abi.HandleField;
import io.ep4j.internal.layout.HandleLayout;
import io.ep4j.internal.runtime.KernelArgs;

/**
 * What the host remembers of the dispatch that filled a handle.
 *
 * @param tensors the batch's format, as the caller sees it
 * @param ownedRows the rows of an owned batch, or of its buffers if the host did not wait; -1 for a borrowed batch
 * @param sms the dispatch's limit on SMs, or 0
 * @param address the handle's memory
 */
record SavedBatch(
        BatchTensors tensors,
        int tokens,
        boolean lowLatency,
        long ownedRows,
        int sms,
        HandleLayout layout,
        long address) {
    static final long BORROWED = -1;

    boolean isOwned() {
        return ownedRows != BORROWED;
    }

    /** Points the kernel arguments at the routing of this rank's own tokens in a round. */
    void useRouting(KernelArgs args, int round) {
        layout.routing.writeTo(args.batch, roundAt(round));
        if (isOwned()) {
            args.batch.set(BatchField.ROUND_TOKENS, layout.roundTokens);
            args.handle.set(HandleField.SUMMARY, address + layout.summaryAt);
            args.handle.set(HandleField.SAVED_ROWS, roundAt(round) + layout.savedRowsAt);
            args.handle.set(HandleField.MAX_SAVED_ROWS, layout.roundRows);
        }
    }

    /** Points the kernel arguments at the tables that say where a round's rows went. */
    void useReceiveTables(KernelArgs args, int round) {
        layout.receive.writeTo(args.batch, roundAt(round) + layout.receiveAt);
        args.handle.set(HandleField.SAVED_ROW_LISTS, rowListsAt(round));
    }

    long rowListsAt(int round) {
        return roundAt(round) + layout.rowListsAt;
    }

    /** Returns the address of the table of the rows that were delivered before a round, or 0 if there is none. */
    long rowsDeliveredAt(int round) {
        return round == 0 || round == layout.rounds ? 0 : roundAt(round) + layout.rowsDeliveredAt;
    }

    private long roundAt(int round) {
        return address + round * layout.roundBytes;
    }
}
