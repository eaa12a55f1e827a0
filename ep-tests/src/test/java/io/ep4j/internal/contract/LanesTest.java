package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.Layout;
import io.ep4j.Pending;
import io.ep4j.Protocol;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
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

/** Tests split calls, micro-batches on several lanes, both protocols in one group, and the caller's own stream. */
class LanesTest {
    private static final int ROUNDS = Targets.size(30, 8);

    /**
     * The slow work fills this many bytes, SLOW_FILLS times. That is 50 GiB, or about 20 ms of an H100, for each rank.
     */
    private static final long SLOW_FILL_BYTES = 256L << 20;

    private static final int SLOW_FILLS = 200;

    @OnTargets
    void callsMayBeSplitIntoSendAndReceive(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (DispatchOptions options : testGroup.allVariants()) {
                testGroup.runOnEach(testGroup.prepare(inputs, options), step -> splitRoundTrip(step, () -> {}));
            }
        }
    }

    /**
     * The ranks send one after another, and each waits for its own send to finish. A send that waited for a peer would
     * time out.
     */
    @OnTargets(paths = DataPath.LOW_LATENCY)
    void aLowLatencySendWaitsForNoPeer(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> steps =
                    testGroup.prepare(inputs, DispatchOptions.defaults().withLayout(Layout.MASKED));
            List<Pending<Dispatched>> dispatches = sendSequentially(
                    testGroup, steps, step -> step.lane.sendDispatch(step.tokens, step.routing(), step.options));
            testGroup.runOnEach(
                    steps, step -> step.batch = dispatches.get(step.rank()).receive());
            testGroup.runOnEach(steps, RankStep::checkDispatchAndRunExperts);
            List<Pending<Tensor>> combines = sendSequentially(
                    testGroup, steps, step -> step.lane.sendCombine(step.batch, step.result, step.combineOptions));
            testGroup.runOnEach(steps, step -> combines.get(step.rank()).receive());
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
    void twoMicroBatchesInterleaveFromTwoThreadsWhileRanksPauseAtRandom(Target target) {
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
                        () -> runWithRandomPauses(
                                odd.get(rank.rank()), 1, batches.subList(ROUNDS, 2 * ROUNDS), testGroup.allVariants()),
                        task -> new Thread(task).start());
                try {
                    runWithRandomPauses(even.get(rank.rank()), 0, batches.subList(0, ROUNDS), testGroup.allVariants());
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
                    // With AUTO, the ranks that have 2 tokens must choose the same protocol as the ranks that have 40.
                    testGroup.prepare(prefill, auto),
                    testGroup.prepare(inputsBuilder.tokens(4, 1).seed(1).build(), auto.withLayout(Layout.MASKED)),
                    testGroup.prepare(inputsBuilder.tokens(0, 3).seed(2).build(), lowLatency.withCastToFp8(true)),
                    testGroup.prepare(
                            prefill, auto.withProtocol(Protocol.THROUGHPUT).withLayout(Layout.EXPERT)),
                    testGroup.prepare(inputsBuilder.tokens(4).seed(3).build(), lowLatency.withLayout(Layout.EXPERT)));
            calls.forEach(testGroup::roundTrip);
            // Repeat the calls with no barrier between them, so that a fast rank starts one protocol while slower ranks
            // are still in the other.
            testGroup.run(rank -> IntStream.range(0, 3 * calls.size())
                    .forEach(i -> calls.get(i % calls.size()).get(rank.rank()).roundTrip()));
        }
    }

    /**
     * The input of each call is written by the caller's stream, behind slow work, and nothing else orders the two. A
     * call that ran on any other stream would start early and read a wrong input.
     */
    @OnTargets(gpuOnly = true)
    void callsAreOrderedOnTheCallersStream(Target target) {
        Inputs.Stored inputs = InputsBuilder.ofRanks(target.ranksWithLanes()).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            // The first step loads classes and kernels, which could take longer than the slow work.
            List<RankStep> steps = testGroup.roundTrip(inputs, DispatchOptions.defaults());
            List<Tensor> scratch = testGroup.map(rank -> rank.allocate(DataType.UINT8, SLOW_FILL_BYTES));
            List<Long> own = testGroup.map(ExpertGroup::stream);
            List<Long> callers = testGroup.map(rank -> rank.device().createStream(false));
            try {
                testGroup.run(rank -> rank.useStream(callers.get(rank.rank())));
                assertThat(testGroup.map(ExpertGroup::stream)).isEqualTo(callers);

                rewriteAfterSlowWork(testGroup, steps, scratch, step -> step.tokens);
                testGroup.runOnEach(steps, RankStep::dispatch);
                testGroup.runOnEach(steps, RankStep::checkDispatchAndRunExperts);

                rewriteAfterSlowWork(testGroup, steps, scratch, step -> step.batch.outputs());
                testGroup.runOnEach(steps, RankStep::combine);
                testGroup.runOnEach(steps, RankStep::checkCombine);
                testGroup.run(ExpertGroup::check);
            } finally {
                testGroup.run(rank -> {
                    rank.useStream(own.get(rank.rank()));
                    rank.device().destroyStream(callers.get(rank.rank()));
                });
            }
            testGroup.roundTrip(steps);
        }
    }

    /**
     * Overwrites a matrix of each rank with wrong values now. Then enqueues, on the lane's stream, slow work followed
     * by a copy that restores the matrix. Returns without waiting for the stream.
     */
    private static void rewriteAfterSlowWork(
            TestGroup testGroup, List<RankStep> steps, List<Tensor> scratch, Function<RankStep, Tensor> matrixOf) {
        // Allocating and copying can wait for the whole GPU, so all ranks finish them before any slow work starts.
        List<Tensor> backups = testGroup.map(rank -> {
            Tensor matrix = matrixOf.apply(steps.get(rank.rank()));
            Tensor backup = HostTensor.download(rank, matrix).upload(rank);
            steps.get(rank.rank()).overwrite(matrix);
            return backup;
        });
        testGroup.run(rank -> {
            for (int i = 0; i < SLOW_FILLS; i++) {
                rank.device().fill(scratch.get(rank.rank()).address(), (byte) i, SLOW_FILL_BYTES, rank.stream());
            }
            RankStep step = steps.get(rank.rank());
            step.enqueueCopy(backups.get(rank.rank()), matrixOf.apply(step));
        });
    }

    private static <T> List<T> sendSequentially(TestGroup testGroup, List<RankStep> steps, Function<RankStep, T> send) {
        return testGroup.mapSequentially(rank -> {
            T pending = send.apply(steps.get(rank.rank()));
            rank.synchronize();
            return pending;
        });
    }

    private static List<RankStep> onLane(TestGroup testGroup, int lane, Inputs.Stored inputs) {
        List<RankStep> steps = testGroup.prepare(inputs, testGroup.allVariants().get(lane));
        steps.forEach(step -> step.lane = step.group.lane(lane));
        return steps;
    }

    private static void runWithRandomPauses(
            RankStep step, int lane, List<Inputs.Stored> batches, List<DispatchOptions> variants) {
        SplittableRandom random = new SplittableRandom(Targets.seed() * 1000 + 2L * step.rank() + lane);
        Runnable sometimesPause = () -> LockSupport.parkNanos(random.nextInt(8) == 0 ? random.nextInt(2_000_000) : 0);
        for (int round = 0; round < batches.size(); round++) {
            step.load(batches.get(round));
            step.options = variants.get((round + lane) % variants.size());
            splitRoundTrip(step, sometimesPause);
        }
    }

    private static void splitRoundTrip(RankStep step, Runnable between) {
        between.run();
        Pending<Dispatched> dispatch = step.lane.sendDispatch(step.tokens, step.routing(), step.options);
        between.run();
        try (Dispatched batch = dispatch.receive()) {
            step.batch = batch;
            step.checkDispatchAndRunExperts();
            between.run();
            Pending<Tensor> combine = step.lane.sendCombine(batch, step.result, step.combineOptions);
            between.run();
            assertThat(combine.receive()).isSameAs(step.result);
        }
        step.checkCombine();
    }
}
