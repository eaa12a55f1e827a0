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
import java.util.Map;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** One rank's way through a layer. Its steps are called in the order in which they are written. */
final class LayerRunner {
    private final ExpertGroup group;
    private final MoeLayer moeLayer;
    private final DispatchOptions options;
    private final Inputs.RankInputs rankInputs;
    private final Tensor tokens;
    private final Routing routing;
    private final Tensor result;
    private @Nullable Dispatched batch;
    private @Nullable HostBatch hostBatch;
    private long dispatchNanos;
    private long combineNanos;

    /** Puts the rank's inputs on its device. */
    LayerRunner(ExpertGroup group, MoeLayer moeLayer, DispatchOptions options) {
        this.group = group;
        this.moeLayer = moeLayer;
        this.options = options;
        rankInputs = moeLayer.inputs().parts().get(group.rank());
        tokens = rankInputs.tokens().upload(group);
        routing =
                new Routing(rankInputs.ids().upload(group), rankInputs.weights().upload(group));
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
        hostBatch = views.download(group);
        HostTensor outputs = hostBatch.runExperts(moeLayer.experts(), group.firstExpert(), tokens.type());
        group.copy(outputs.view(), views.outputs().slice(0, outputs.size(0)));
    }

    void combine() {
        try (Dispatched leased = Objects.requireNonNull(batch)) {
            long start = System.nanoTime();
            group.combine(leased, result);
            group.check();
            combineNanos = System.nanoTime() - start;
        }
    }

    /** Compares the rows received and the result with the reference. */
    void check() {
        Inputs inputs = moeLayer.inputs();
        new ExpectedBatch(
                        inputs,
                        group.rank(),
                        options,
                        group.ranks() * group.spec().maxTokens())
                .check(Objects.requireNonNull(hostBatch));
        ExpectedSum.checkLayer(
                inputs, group.rank(), options, moeLayer.experts(), true, HostTensor.download(group, result));
    }

    /** Returns what {@link Measurements#of} reads. */
    Map<String, HostTensor> measurements() {
        return Map.of("figures", HostTensor.ofLongs(dispatchNanos, combineNanos, group.networkRowBytes()));
    }

    /** Returns this rank's tensors of the output file. */
    Map<String, HostTensor> output() {
        HostBatch got = Objects.requireNonNull(hostBatch);
        HostRouting hostRouting = got.routing();
        int used = got.rows().size(0);
        if (got.layout() == Layout.MASKED) {
            blankUnusedRows(got);
        }
        String prefix = "rank" + group.rank() + ".";
        Map<String, HostTensor> tensors = new LinkedHashMap<>();
        tensors.put(prefix + "combined", HostTensor.download(group, result));
        tensors.put(prefix + "recv_x", got.rows());
        if (got.scales() != null) {
            tensors.put(prefix + "recv_scales", got.scales());
        }
        tensors.put(prefix + "recv_src_rank", hostRouting.sourceRanks().slice(0, used));
        tensors.put(prefix + "recv_src_token", hostRouting.sourceTokens().slice(0, used));
        if (got.layout() == Layout.TOKEN) {
            tensors.put(
                    prefix + "recv_topk_idx",
                    hostRouting
                            .requireExpertIds()
                            .slice(0, used)
                            .to(rankInputs.ids().type()));
            tensors.put(prefix + "recv_topk_weights", hostRouting.weights().slice(0, used));
        } else {
            tensors.put(prefix + "recv_expert_counts", hostRouting.expertCounts());
        }
        return tensors;
    }

    /** Rows past an expert's count hold whatever was in the window, which does not belong in a file. */
    private static void blankUnusedRows(HostBatch got) {
        for (int row = 0; row < got.rows().rows(); row++) {
            if (got.expertOf(row) < 0) {
                got.routing().sourceRanks().setLong(row, -1);
                got.routing().sourceTokens().setLong(row, -1);
                got.rows().row(row).fill((byte) 0);
                if (got.scales() != null) {
                    got.scales().row(row).fill((byte) 0);
                }
            }
        }
    }

    /** The slowest rank's times, and all ranks' bytes. */
    record Measurements(long dispatchMicros, long combineMicros, long networkRowBytes) {
        static Measurements of(Iterable<Map<String, HostTensor>> ranks) {
            Measurements all = new Measurements(0, 0, 0);
            for (Map<String, HostTensor> rank : ranks) {
                long[] own = Objects.requireNonNull(rank.get("figures")).longs();
                all = new Measurements(
                        Math.max(all.dispatchMicros, own[0] / 1000),
                        Math.max(all.combineMicros, own[1] / 1000),
                        all.networkRowBytes + own[2]);
            }
            return all;
        }
    }
}
