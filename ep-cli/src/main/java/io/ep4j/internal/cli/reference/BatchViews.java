package io.ep4j.internal.cli.reference;

import io.ep4j.DataType;
import io.ep4j.Dispatched;
import io.ep4j.Lane;
import io.ep4j.Layout;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.tensor.HostTensor;
import org.jspecify.annotations.Nullable;

/** Views of a batch's tensors on its device, with methods that copy them to the host. */
public record BatchViews(
        Layout layout,
        Tensor rows,
        @Nullable Tensor scales,
        Tensor outputs,
        Tensor sourceRanks,
        Tensor sourceTokens,
        @Nullable Tensor expertIds,
        Tensor weights,
        Tensor expertCounts,
        @Nullable Tensor expertEnds,
        Tensor rowCount) {

    /**
     * Takes the views of a borrowed batch. Its tensors' addresses are fixed, so the views also show every later batch
     * with the same options on the lane, including batches from a graph's replay.
     */
    public BatchViews(Dispatched batch) {
        this(
                batch.layout(),
                batch.rows(),
                batch.rows().type() == DataType.FP8_E4M3 ? batch.scales() : null,
                batch.outputs(),
                batch.sourceRanks(),
                batch.sourceTokens(),
                batch.layout() == Layout.MASKED ? null : batch.expertIds(),
                batch.weights(),
                batch.expertCounts(),
                batch.layout() == Layout.EXPERT ? batch.expertEnds() : null,
                batch.deviceRowCount());
    }

    /** Returns how many rows each expert has room for in layout {@code MASKED}, and 0 in other layouts. */
    public int maskedRows() {
        return layout == Layout.MASKED ? (int) rows.size(1) : 0;
    }

    /** Returns one row of {@link #rows}, the scales or {@link #outputs}, numbered as in {@link ExpectedBatch}. */
    public Tensor rowOf(Tensor tensor, int index) {
        long offset = layout == Layout.MASKED
                ? index / maskedRows() * tensor.stride(0) + index % maskedRows() * tensor.stride(1)
                : index * tensor.stride(0);
        int last = tensor.dimensions() - 1;
        long address = tensor.address() + offset * tensor.type().bytes();
        return Tensor.ofAddress(address, tensor.device(), tensor.type(), tensor.size(last))
                .withStrides(tensor.stride(last));
    }

    public HostRow downloadRow(Lane lane, int index) {
        return new HostRow(
                HostTensor.download(lane, rowOf(rows, index)),
                scales == null ? null : HostTensor.download(lane, rowOf(scales, index)));
    }

    public HostRouting downloadRouting(Lane lane) {
        return new HostRouting(
                (int) HostTensor.download(lane, rowCount).getLong(0),
                HostTensor.download(lane, sourceRanks),
                HostTensor.download(lane, sourceTokens),
                expertIds == null ? null : HostTensor.download(lane, expertIds),
                HostTensor.download(lane, weights),
                HostTensor.download(lane, expertCounts),
                expertEnds == null ? null : HostTensor.download(lane, expertEnds));
    }

    public HostBatch download(Lane lane) {
        HostRouting routing = downloadRouting(lane);
        long used = layout == Layout.MASKED ? rows.size(0) : routing.rowCount();
        return new HostBatch(
                layout,
                routing,
                HostTensor.download(lane, rows.slice(0, used)),
                scales == null ? null : HostTensor.download(lane, scales.slice(0, used)));
    }
}
