package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.util.Arrays;
import java.util.List;

/** What crosses the network, and in which pieces. */
class NetworkTest {
    @OnTargets(paths = {DataPath.FULL, DataPath.PROXY})
    void aTokenCrossesTheNetworkOncePerRemoteIsland(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target)
                .topK(5)
                .hidden(203)
                .router((token, k, drawn) -> token == k ? -1 : drawn)
                .build();
        List<List<Integer>> islands = target.islands(inputs.ranks());
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (DispatchOptions options : testGroup.allVariants()) {
                List<Long> before = testGroup.map(ExpertGroup::networkRowBytes);
                testGroup.roundTrip(inputs, options);
                long rowBytes = inputs.hidden() * (options.castToFp8() ? 1L : 2L);
                testGroup.run(rank -> assertThat(rank.networkRowBytes() - before.get(rank.rank()))
                        .isEqualTo(rowBytes * crossings(inputs, rank.rank(), islands)));
            }
        }
    }

    @OnTargets(paths = DataPath.PROXY)
    void chunksOfAnySizeAndLeadGiveTheSameRows(Target target) {
        Inputs.Stored inputs =
                InputsBuilder.forTarget(target).hidden(72).tokens(23, 0, 8, 1).build();
        for (int[] chunks : new int[][] {{1, 2}, {4, 1}, {8, 100}}) {
            GroupOptions options = target.options(inputs.ranks())
                    .with("throughput.chunk-tokens", Integer.toString(chunks[0]))
                    .with("throughput.chunk-lead", Integer.toString(chunks[1]));
            try (TestGroup testGroup =
                    TestGroup.open(target, TestGroup.spec(target, inputs), inputs.ranks(), options)) {
                testGroup.allVariants().forEach(way -> testGroup.roundTrip(inputs, way));
            }
        }
    }

    /** Megabytes from each rank: more than a socket's buffer or a transport's ring holds. */
    @OnTargets
    void aBatchLargerThanAnyBuffer(Target target) {
        Inputs.Stored inputs = InputsBuilder.ofRanks(target.ranksOr(3))
                .experts(target.ranksOr(3))
                .topK(2)
                .hidden(4096)
                .tokens(600, 40)
                .build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            testGroup.roundTrip(inputs, DispatchOptions.defaults());
        }
    }

    private static long crossings(Inputs inputs, int rank, List<List<Integer>> islands) {
        long crossings = 0;
        for (int token = 0; token < inputs.tokens(rank); token++) {
            long[] ids = inputs.ids(rank).row(token).longs();
            crossings += islands.stream()
                    .filter(island -> !island.contains(rank))
                    .filter(island -> Arrays.stream(ids)
                            .anyMatch(id -> id >= 0
                                    && island.contains(inputs.placement().owner(id))))
                    .count();
        }
        return crossings;
    }
}
