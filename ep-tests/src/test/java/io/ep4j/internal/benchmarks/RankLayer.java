package io.ep4j.internal.benchmarks;

import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupSpec;
import io.ep4j.LocalGroup;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.ContiguousPlacement;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.reference.RandomInputs;
import java.util.List;

/** One rank's seeded, evenly routed tokens on its device, and the calls that move them. */
record RankLayer(ExpertGroup group, Tensor tokens, Routing routing, Tensor result, DispatchOptions options) {
    /** Gives every rank a full batch. */
    static List<RankLayer> forEachRank(LocalGroup local, DispatchOptions options) {
        GroupSpec spec = local.ranks().get(0).spec();
        ContiguousPlacement contiguousPlacement =
                new ContiguousPlacement(spec.experts(), local.ranks().size());
        RandomInputs inputs = new RandomInputs(contiguousPlacement, spec.topK(), spec.hidden(), spec.maxTokens(), 0, 1);
        return local.map(group -> {
            Inputs.RankInputs rankInputs = inputs.part(group.rank());
            Tensor tokens = rankInputs.tokens().upload(group);
            Routing routing = new Routing(
                    rankInputs.ids().upload(group), rankInputs.weights().upload(group));
            return new RankLayer(group, tokens, routing, group.allocate(tokens.type(), tokens.shape()), options);
        });
    }

    Dispatched dispatch() {
        return group.dispatch(tokens, routing, options);
    }

    void combine(Dispatched batch) {
        try (batch) {
            group.combine(batch, result);
        }
    }
}
