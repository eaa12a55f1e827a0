package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

import io.ep4j.BadCallException;
import io.ep4j.DispatchOptions;
import io.ep4j.Layout;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.GraphRecorder;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.RecordedStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;

/**
 * Whole steps, recorded once and replayed on new inputs. On a GPU they are CUDA graphs; the CPU, which has none, makes
 * the same calls each time, which shows a long run's reuse of windows and sequence numbers there.
 */
class ReplayTest {
    private static final int[][] BATCH_SIZES = {{8}, {1}, {3, 0, 5}};

    @OnTargets
    void aThousandReplaysWithChangingRoutingAndBatchSizesStayExact(Target target) {
        int replays = Targets.size(target.isOneIsland() ? 1000 : 1000 / target.ranks(), 24);
        InputsBuilder inputsBuilder =
                InputsBuilder.forTarget(target).hidden(40).router((token, k, drawn) -> drawn == token ? -1 : drawn);
        int[] sizes = new Random(1).ints(replays, 0, BATCH_SIZES.length).toArray();
        List<Inputs.Stored> inputs = IntStream.range(0, replays)
                .mapToObj(
                        i -> inputsBuilder.tokens(BATCH_SIZES[sizes[i]]).seed(i).build())
                .toList();
        try (TestGroup testGroup = TestGroup.open(
                        target, inputsBuilder.tokens(BATCH_SIZES[0]).build());
                GraphRecorder graphRecorder = new GraphRecorder(testGroup)) {
            List<List<RecordedStep>> bySize = new ArrayList<>();
            for (int[] size : BATCH_SIZES) {
                bySize.add(graphRecorder.recordSteps(inputsBuilder.tokens(size).build(), optionsOf(target)));
            }
            testGroup.run(rank -> {
                for (int i = 0; i < replays; i++) {
                    bySize.get(sizes[i]).get(rank.rank()).replayAndCheck(inputs.get(i));
                }
                rank.check();
            });
        }
    }

    @OnTargets(paths = {DataPath.FULL, DataPath.PROXY})
    void replaysOfBothProtocolsAndPlainCallsShareOneGroup(Target target) {
        InputsBuilder inputsBuilder = InputsBuilder.forTarget(target).hidden(40);
        Inputs.Stored prefill = inputsBuilder.tokens(20, 9).build();
        var spec = TestGroup.spec(target, prefill).maxDecodeTokens(4).layouts(Layout.values());
        try (TestGroup testGroup = TestGroup.open(target, spec, prefill.ranks());
                GraphRecorder graphRecorder = new GraphRecorder(testGroup)) {
            List<RankStep> plain = testGroup.prepare(prefill, DispatchOptions.defaults());
            List<RecordedStep> large = graphRecorder.recordSteps(prefill, optionsOf(target));
            List<RecordedStep> small = graphRecorder.recordSteps(
                    inputsBuilder.tokens(4, 2).build(),
                    DispatchOptions.defaults().withLayout(Layout.MASKED));
            for (int round = 0; round < Targets.size(10, 3); round++) {
                Inputs.Stored many = inputsBuilder.tokens(20, 9).seed(round).build();
                Inputs.Stored few = inputsBuilder.tokens(4, 2).build();
                testGroup.run(rank -> {
                    large.get(rank.rank()).replayAndCheck(many);
                    small.get(rank.rank()).replayAndCheck(few);
                    plain.get(rank.rank()).roundTrip();
                    small.get(rank.rank()).replayAndCheck(few);
                });
            }
        }
    }

    @OnTargets(gpuOnly = true)
    void aBadIdDuringReplayReachesCheckOnEveryRank(Target target) {
        Inputs.Stored good = InputsBuilder.forTarget(target).build();
        Inputs.Stored bad = InputsBuilder.forTarget(target).build();
        bad.ids(1).row(4).setLong(1, bad.experts());
        try (TestGroup testGroup = TestGroup.open(target, good);
                GraphRecorder graphRecorder = new GraphRecorder(testGroup)) {
            List<RecordedStep> recorded = graphRecorder.recordSteps(good, optionsOf(target));
            testGroup.run(rank -> {
                RecordedStep recordedStep = recorded.get(rank.rank());
                recordedStep.replayAndCheck(good);
                recordedStep.replay(bad);
                assertThat(recordedStep.rankStep.downloadResult().floats()).containsOnly(Float.NaN);
                // The error must outlast later replays, which a server launches before it checks.
                recordedStep.replayAndCheck(good);
            });
            testGroup.run(rank -> {
                assertThatExceptionOfType(BadCallException.class)
                        .isThrownBy(rank::check)
                        .withMessageContainingAll("rank 1", "token 4", "top-k position 1");
                rank.check();
            });
            testGroup.run(rank -> recorded.get(rank.rank()).replayAndCheck(good));
        }
    }

    @OnTargets(gpuOnly = true)
    void rowCountSaysThatItCannotBeCaptured(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> steps = testGroup.prepare(inputs, optionsOf(target));
            testGroup.runOnEach(
                    steps,
                    step -> step.group
                            .device()
                            .capture(step.lane.stream(), () -> {
                                step.dispatch();
                                assertThatIllegalStateException()
                                        .isThrownBy(step.batch::rowCount)
                                        .withMessageContaining("captur");
                                step.combine();
                            })
                            .close());
            // A graph that is never launched must leave no trace.
            testGroup.roundTrip(steps);
        }
    }

    private static DispatchOptions optionsOf(Target target) {
        return DispatchOptions.defaults()
                .withLayout(target.path() == DataPath.LOW_LATENCY ? Layout.MASKED : Layout.EXPERT);
    }
}
