package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.Layout;
import io.ep4j.Pending;
import io.ep4j.Protocol;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import java.util.stream.IntStream;

/** Calls split in halves, micro-batches on lanes, and both protocols in one group. */
class LanesTest {
    private static final int ROUNDS = Targets.size(30, 8);

    @OnTargets
    void callsMayBeSplitIntoSendAndReceive(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (DispatchOptions options : testGroup.allVariants()) {
                testGroup.runOnEach(testGroup.prepare(inputs, options), rankStep -> splitRoundTrip(rankStep, () -> {}));
            }
        }
    }

    /** Each rank sends in turn and waits for that half to finish, so a half that waited would time out. */
    @OnTargets(paths = DataPath.LOW_LATENCY)
    void aLowLatencySendWaitsForNoPeer(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> steps =
                    testGroup.prepare(inputs, DispatchOptions.defaults().withLayout(Layout.MASKED));
            List<Pending<Dispatched>> dispatches = sendInTurn(
                    testGroup,
                    steps,
                    rankStep -> rankStep.lane.sendDispatch(rankStep.tokens, rankStep.routing(), rankStep.options));
            testGroup.runOnEach(
                    steps,
                    rankStep -> rankStep.batch = dispatches.get(rankStep.rank()).receive());
            testGroup.runOnEach(steps, RankStep::checkDispatchAndRunExperts);
            List<Pending<Tensor>> combines = sendInTurn(
                    testGroup,
                    steps,
                    rankStep -> rankStep.lane.sendCombine(rankStep.batch, rankStep.result, rankStep.combineOptions));
            testGroup.runOnEach(steps, rankStep -> combines.get(rankStep.rank()).receive());
            testGroup.runOnEach(steps, RankStep::checkCombine);
        }
    }

    @OnTargets
    void oneThreadKeepsABatchOnEachLane(Target target) {
        InputsBuilder inputsBuilder = InputsBuilder.ofRanks(target.ranksWithLanes());
        Inputs.Stored inputs = inputsBuilder.build();
        try (TestGroup testGroup =
                TestGroup.open(target, TestGroup.spec(target, inputs).lanes(3), inputs.ranks())) {
            List<List<RankStep>> lanes = IntStream.range(0, 3)
                    .mapToObj(lane ->
                            onLane(testGroup, lane, inputsBuilder.seed(lane).build()))
                    .toList();
            lanes.forEach(steps -> testGroup.runOnEach(steps, RankStep::dispatch));
            lanes.forEach(steps -> testGroup.runOnEach(steps, RankStep::checkDispatchAndRunExperts));
            List.of(2, 0, 1).forEach(lane -> testGroup.runOnEach(lanes.get(lane), RankStep::combine));
            lanes.forEach(steps -> testGroup.runOnEach(steps, RankStep::checkCombine));
        }
    }

    @OnTargets
    void twoMicroBatchesInterleaveFromTwoThreadsWhileRanksAreHeldBack(Target target) {
        InputsBuilder inputsBuilder =
                InputsBuilder.ofRanks(target.ranksWithLanes()).hidden(136).tokens(6, 0, 3);
        List<Inputs.Stored> batches = IntStream.range(0, 2 * ROUNDS)
                .mapToObj(seed -> inputsBuilder.seed(seed).build())
                .toList();
        Inputs.Stored inputs = batches.get(0);
        try (TestGroup testGroup =
                TestGroup.open(target, TestGroup.spec(target, inputs).lanes(2), inputs.ranks())) {
            List<RankStep> even = onLane(testGroup, 0, inputs);
            List<RankStep> odd = onLane(testGroup, 1, inputs);
            testGroup.run(rank -> {
                CompletableFuture<Void> second = CompletableFuture.runAsync(
                        () -> runHeldBack(
                                odd.get(rank.rank()), 1, batches.subList(ROUNDS, 2 * ROUNDS), testGroup.allVariants()),
                        task -> new Thread(task).start());
                try {
                    runHeldBack(even.get(rank.rank()), 0, batches.subList(0, ROUNDS), testGroup.allVariants());
                } finally {
                    second.join();
                }
            });
            testGroup.run(ExpertGroup::check);
        }
    }

    @OnTargets(paths = {DataPath.FULL, DataPath.PROXY})
    void oneGroupServesPrefillAndDecode(Target target) {
        InputsBuilder inputsBuilder = InputsBuilder.forTarget(target).hidden(136);
        Inputs.Stored prefill = inputsBuilder.tokens(40, 2).build();
        var spec = TestGroup.spec(target, prefill).maxDecodeTokens(4).layouts(Layout.values());
        DispatchOptions auto = DispatchOptions.defaults();
        DispatchOptions lowLatency = auto.withProtocol(Protocol.LOW_LATENCY);
        try (TestGroup testGroup = TestGroup.open(target, spec, prefill.ranks())) {
            List<List<RankStep>> calls = List.of(
                    // With AUTO, the ranks that bring 2 tokens must decide as those that bring 40.
                    testGroup.prepare(prefill, auto),
                    testGroup.prepare(inputsBuilder.tokens(4, 1).seed(1).build(), auto.withLayout(Layout.MASKED)),
                    testGroup.prepare(inputsBuilder.tokens(0, 3).seed(2).build(), lowLatency.withCastToFp8(true)),
                    testGroup.prepare(
                            prefill, auto.withProtocol(Protocol.THROUGHPUT).withLayout(Layout.EXPERT)),
                    testGroup.prepare(inputsBuilder.tokens(4).seed(3).build(), lowLatency.withLayout(Layout.EXPERT)));
            calls.forEach(testGroup::roundTrip);
            // Again with no meeting between calls, so that a fast rank starts one protocol while others are in the
            // other.
            testGroup.run(rank -> IntStream.range(0, 3 * calls.size())
                    .forEach(i -> calls.get(i % calls.size()).get(rank.rank()).roundTrip()));
        }
    }

    @OnTargets(gpuOnly = true)
    void callsAreOrderedOnTheCallersStream(Target target) {
        Inputs.Stored inputs = InputsBuilder.ofRanks(target.ranksWithLanes()).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> steps = testGroup.prepare(inputs, DispatchOptions.defaults());
            testGroup.runOnEach(steps, rankStep -> rankStep.lane.synchronize());
            List<Long> own = testGroup.map(ExpertGroup::stream);
            List<Long> callers = testGroup.map(rank -> rank.device().createStream(false));
            try {
                testGroup.run(rank -> rank.useStream(callers.get(rank.rank())));
                assertThat(testGroup.map(ExpertGroup::stream)).isEqualTo(callers);
                testGroup.roundTrip(steps);
            } finally {
                testGroup.run(rank -> {
                    rank.useStream(own.get(rank.rank()));
                    rank.device().destroyStream(callers.get(rank.rank()));
                });
            }
            testGroup.roundTrip(steps);
        }
    }

    private static <T> List<T> sendInTurn(TestGroup testGroup, List<RankStep> steps, Function<RankStep, T> send) {
        return testGroup.mapSequentially(rank -> {
            T pending = send.apply(steps.get(rank.rank()));
            rank.synchronize();
            return pending;
        });
    }

    private static List<RankStep> onLane(TestGroup testGroup, int lane, Inputs.Stored inputs) {
        List<RankStep> steps = testGroup.prepare(inputs, testGroup.allVariants().get(lane));
        steps.forEach(rankStep -> rankStep.lane = rankStep.group.lane(lane));
        return steps;
    }

    private static void runHeldBack(
            RankStep rankStep, int lane, List<Inputs.Stored> batches, List<DispatchOptions> ways) {
        SplittableRandom random = new SplittableRandom(Targets.seed() * 1000 + 2L * rankStep.rank() + lane);
        Runnable sometimesPause = () -> LockSupport.parkNanos(random.nextInt(8) == 0 ? random.nextInt(2_000_000) : 0);
        for (int round = 0; round < batches.size(); round++) {
            rankStep.load(batches.get(round));
            rankStep.options = ways.get((round + lane) % ways.size());
            splitRoundTrip(rankStep, sometimesPause);
        }
    }

    private static void splitRoundTrip(RankStep rankStep, Runnable between) {
        between.run();
        Pending<Dispatched> dispatch =
                rankStep.lane.sendDispatch(rankStep.tokens, rankStep.routing(), rankStep.options);
        between.run();
        try (Dispatched batch = dispatch.receive()) {
            rankStep.batch = batch;
            rankStep.checkDispatchAndRunExperts();
            between.run();
            Pending<Tensor> combine = rankStep.lane.sendCombine(batch, rankStep.result, rankStep.combineOptions);
            between.run();
            assertThat(combine.receive()).isSameAs(rankStep.result);
        }
        rankStep.checkCombine();
    }
}
