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
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.reference.Received;
import io.ep4j.internal.cli.reference.Routes;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** One rank's way through a layer. Its steps are called in the order in which they are written. */
final class RankRun {
    private final ExpertGroup group;
    private final Layer layer;
    private final DispatchOptions options;
    private final Inputs.Part part;
    private final Tensor tokens;
    private final Routing routing;
    private final Tensor result;
    private @Nullable Dispatched batch;
    private @Nullable Received received;
    private long dispatchNanos;
    private long combineNanos;

    /** Puts the rank's inputs on its device. */
    RankRun(ExpertGroup group, Layer layer, DispatchOptions options) {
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
        try (Dispatched leased = Objects.requireNonNull(batch)) {
            long start = System.nanoTime();
            group.combine(leased, result);
            group.check();
            combineNanos = System.nanoTime() - start;
        }
    }

    /** Compares the rows received and the result with the reference. */
    void check() {
        Inputs inputs = layer.inputs();
        new ExpectedBatch(
                        inputs,
                        group.rank(),
                        options,
                        group.ranks() * group.spec().maxTokens())
                .check(Objects.requireNonNull(received));
        ExpectedSum.checkLayer(
                inputs, group.rank(), options, layer.experts(), true, HostTensor.download(group, result));
    }

    /** Returns what {@link Figures#of} reads. */
    Map<String, HostTensor> figures() {
        return Map.of("figures", HostTensor.ofLongs(dispatchNanos, combineNanos, group.networkRowBytes()));
    }

    /** Returns this rank's tensors of the output file. */
    Map<String, HostTensor> output() {
        Received got = Objects.requireNonNull(received);
        Routes routes = got.routes();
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
        tensors.put(prefix + "recv_src_rank", routes.sourceRanks().slice(0, used));
        tensors.put(prefix + "recv_src_token", routes.sourceTokens().slice(0, used));
        if (got.layout() == Layout.TOKEN) {
            tensors.put(
                    prefix + "recv_topk_idx",
                    routes.requireExpertIds().slice(0, used).to(part.ids().type()));
            tensors.put(prefix + "recv_topk_weights", routes.weights().slice(0, used));
        } else {
            tensors.put(prefix + "recv_expert_counts", routes.expertCounts());
        }
        return tensors;
    }

    /** Rows past an expert's count hold whatever was in the window, which does not belong in a file. */
    private static void blankUnusedRows(Received got) {
        for (int row = 0; row < got.rows().rows(); row++) {
            if (got.expertOf(row) < 0) {
                got.routes().sourceRanks().setLong(row, -1);
                got.routes().sourceTokens().setLong(row, -1);
                got.rows().row(row).fill((byte) 0);
                if (got.scales() != null) {
                    got.scales().row(row).fill((byte) 0);
                }
            }
        }
    }

    /** The slowest rank's times, and all ranks' bytes. */
    record Figures(long dispatchMicros, long combineMicros, long networkRowBytes) {
        static Figures of(Iterable<Map<String, HostTensor>> ranks) {
            Figures all = new Figures(0, 0, 0);
            for (Map<String, HostTensor> rank : ranks) {
                long[] own = Objects.requireNonNull(rank.get("figures")).longs();
                all = new Figures(
                        Math.max(all.dispatchMicros, own[0] / 1000),
                        Math.max(all.combineMicros, own[1] / 1000),
                        all.networkRowBytes + own[2]);
            }
            return all;
        }
    }
}
