package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.Collectives;
import io.ep4j.DataType;
import io.ep4j.ExpertGroup;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.Recipe;
import io.ep4j.internal.contract.harness.Rig;
import io.ep4j.internal.contract.harness.Target;
import java.util.List;
import java.util.function.IntToLongFunction;
import java.util.stream.IntStream;

/** Collectives on inputs from a formula, so that each rank checks its own share, in a job of processes too. */
class OwnShareTest {
    private static final int PART = 3001;

    @OnTargets
    void everyCollectiveOverSeveralRounds(Target target) {
        Inputs.Stored inputs = Recipe.on(target).build();
        int ranks = target.ranks();
        int whole = ranks * PART;
        var options = target.options(ranks).with("collectives.round-size", ranks * 4 + "KiB");
        try (Rig rig = Rig.open(target, Rig.spec(target, inputs), ranks, options)) {
            List<Tensor> buffers = rig.map(rank -> rank.allocate(DataType.INT64, 2L * whole));
            rig.run(rank -> {
                int me = rank.rank();
                Tensor in = buffers.get(me).slice(0, whole);
                Tensor out = buffers.get(me).slice(whole, 2L * whole);
                HostTensor mine = HostTensor.ofLongs(
                        IntStream.range(0, whole).mapToLong(i -> value(me, i)).toArray());
                rank.copy(mine.view(), in);
                Collectives collectives = rank.collectives();
                collectives.allReduce(in, out);
                assertHolds(rank, out, i -> sum(ranks, i));
                collectives.allGather(in.slice(0, PART), out);
                assertHolds(rank, out, i -> value(i / PART, i % PART));
                collectives.barrier();
                collectives.allToAll(in, out);
                assertHolds(rank, out, i -> value(i / PART, me * PART + i % PART));
                collectives.reduceScatter(in, out.slice(0, PART));
                assertHolds(rank, out.slice(0, PART), i -> sum(ranks, me * PART + i));
                rank.check();
            });
        }
    }

    private static long value(int rank, int index) {
        return (rank + 1L) * 1_000_003 * (index + 7) + rank;
    }

    private static long sum(int ranks, int index) {
        return IntStream.range(0, ranks).mapToLong(rank -> value(rank, index)).sum();
    }

    private static void assertHolds(ExpertGroup rank, Tensor tensor, IntToLongFunction expected) {
        assertThat(HostTensor.download(rank, tensor).longs())
                .isEqualTo(IntStream.range(0, (int) tensor.size(0))
                        .mapToLong(expected)
                        .toArray());
    }
}
