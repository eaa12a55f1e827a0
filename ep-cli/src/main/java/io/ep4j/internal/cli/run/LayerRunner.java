package io.ep4j.internal.cli.run;

import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.Layout;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.BatchViews;
import io.ep4j.internal.cli.reference.ExpectedBatch;
import io.ep4j.internal.cli.reference.ExpectedSum;
import io.ep4j.internal.cli.reference.HostBatch;
import io.ep4j.internal.cli.reference.HostRouting;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** Runs a layer on one rank. Call its methods in the order in which they are declared. */
final class LayerRunner {
    private final ExpertGroup group;
    private final MoeLayer layer;
    private final DispatchOptions options;
    private final Inputs.RankInputs part;
    private final Tensor tokens;
    private final Routing routing;
    private final Tensor result;
    private @Nullable Dispatched batch;
    private @Nullable HostBatch received;
    private long dispatchNanos;
    private long combineNanos;

    /** Uploads the rank's inputs to its device. */
    LayerRunner(ExpertGroup group, MoeLayer layer, DispatchOptions options) {
        this.group = group;
        this.layer = layer;
        this.options = options;
        part = layer.inputs().parts().get(group.rank());
        tokens = part.tokens().upload(group);
        routing = new Routing(part.ids().upload(group), part.weights().upload(group));
        result = group.allocate(tokens.type(), tokens.shape());
    }

    void dispatch() {
        long start = System.nanoTime();
        batch = group.dispatch(tokens, routing, options);
        group.check();
        dispatchNanos = System.nanoTime() - start;
    }

    void runExperts() {
        BatchViews views = new BatchViews(Objects.requireNonNull(batch));
        received = views.download(group);
        HostTensor outputs = received.runExperts(layer.experts(), group.firstExpert(), tokens.type());
        group.copy(outputs.view(), views.outputs().slice(0, outputs.size(0)));
    }

    void combine() {
        try (Dispatched dispatched = Objects.requireNonNull(batch)) {
            long start = System.nanoTime();
            group.combine(dispatched, result);
            group.check();
            combineNanos = System.nanoTime() - start;
        }
    }

    /** Compares the rows received and the result with the reference. */
    void check() {
        Inputs inputs = layer.inputs();
        new ExpectedBatch(inputs, group, options).check(Objects.requireNonNull(received));
        ExpectedSum.checkLayer(
                inputs, group.rank(), options, layer.experts(), true, HostTensor.download(group, result));
    }

    /** Returns this rank's times and bytes, in the form that {@link Measurements#of} reads. */
    long[] measurements() {
        return new long[] {dispatchNanos, combineNanos, group.networkRowBytes()};
    }

    /** Returns this rank's tensors of the output file. */
    Map<String, HostTensor> output() {
        HostBatch copy = Objects.requireNonNull(received);
        HostRouting routing = copy.routing();
        int used = copy.rows().size(0);
        if (copy.layout() == Layout.MASKED) {
            clearUnusedRows(copy);
        }
        String prefix = "rank" + group.rank() + ".";
        Map<String, HostTensor> tensors = new LinkedHashMap<>();
        tensors.put(prefix + "combined", HostTensor.download(group, result));
        tensors.put(prefix + "recv_x", copy.rows());
        if (copy.scales() != null) {
            tensors.put(prefix + "recv_scales", copy.scales());
        }
        tensors.put(prefix + "recv_src_rank", routing.sourceRanks().slice(0, used));
        tensors.put(prefix + "recv_src_token", routing.sourceTokens().slice(0, used));
        if (copy.layout() == Layout.TOKEN) {
            tensors.put(
                    prefix + "recv_topk_idx",
                    routing.requireExpertIds().slice(0, used).to(part.ids().type()));
            tensors.put(prefix + "recv_topk_weights", routing.weights().slice(0, used));
        } else {
            tensors.put(prefix + "recv_expert_counts", routing.expertCounts());
        }
        return tensors;
    }

    /**
     * Clears the rows past each expert's count. They hold old contents of the window, which do not belong in a file.
     */
    private static void clearUnusedRows(HostBatch copy) {
        for (int row = 0; row < copy.rows().rows(); row++) {
            if (copy.expertOf(row) < 0) {
                copy.routing().sourceRanks().setLong(row, -1);
                copy.routing().sourceTokens().setLong(row, -1);
                copy.rows().row(row).fill((byte) 0);
                if (copy.scales() != null) {
                    copy.scales().row(row).fill((byte) 0);
                }
            }
        }
    }

    /** The times of the slowest rank, and the bytes of all ranks together. */
    record Measurements(long dispatchMicros, long combineMicros, long networkRowBytes) {
        static Measurements of(List<long[]> ranks) {
            return new Measurements(
                    ranks.stream().mapToLong(rank -> rank[0] / 1000).max().orElse(0),
                    ranks.stream().mapToLong(rank -> rank[1] / 1000).max().orElse(0),
                    ranks.stream().mapToLong(rank -> rank[2]).sum());
        }
    }
}
