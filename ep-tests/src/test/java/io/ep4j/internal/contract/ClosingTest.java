package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.ep4j.BadCallException;
import io.ep4j.Channel;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.EpException;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Lane;
import io.ep4j.Pending;
import io.ep4j.RoutingHandle;
import io.ep4j.SetupException;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;

/** Closing at any moment, from any thread, and what is used afterwards. A fault here tends to end the JVM. */
class ClosingTest {
    private static final Inputs.Stored INPUTS = InputsBuilder.ofRanks(2).build();
    private static final int ROUNDS = Integer.getInteger("closing.rounds", 6);

    @OnTargets(heavy = true)
    void everythingThatAGroupOwnsRejectsUseAfterItsClose(Target target) {
        TestGroup testGroup = open(target);
        ExpertGroup group = testGroup.ranks().get(testGroup.firstLocalRank());
        Lane second = group.lane(1);
        Channel channel = group.channel(1);
        RoutingHandle handle = group.newHandle();
        Tensor window = group.window();
        List<RankStep> steps = testGroup.prepare(inputs(target), DispatchOptions.defaults());
        RankStep step = steps.get(group.rank());
        testGroup.runOnEach(steps, RankStep::dispatch);
        Dispatched batch = step.batch;
        List<Tensor> lent = List.of(window, batch.rows(), batch.expertCounts(), step.tokens.slice(0, 1));
        List<Pending<Tensor>> combines = testGroup.map(rank ->
                rank.sendCombine(steps.get(rank.rank()).batch, steps.get(rank.rank()).result, step.combineOptions));
        testGroup.close();

        List<ThrowingCallable> uses = new ArrayList<>(List.of(
                step::dispatch,
                combines.get(group.rank())::receive,
                () -> second.sendDispatch(step.tokens, handle, step.options),
                () -> second.combine(batch, step.result),
                () -> second.copy(step.tokens, step.result),
                () -> second.useStream(0),
                second::stream,
                second::synchronize,
                batch::rows,
                batch::rowCount,
                channel::signal,
                channel::await,
                channel::flush,
                () -> channel.put(0, 0, 8),
                group.collectives()::barrier,
                () -> group.collectives().allReduce(step.tokens, step.result),
                () -> group.allocate(DataType.FP32, 1),
                () -> group.setPlacement(group.placement()),
                group::newHandle,
                group::load,
                group::window,
                group::check,
                () -> testGroup.run(rank -> {})));
        lent.forEach(tensor -> uses.add(tensor::address));
        uses.forEach(use -> assertThatIllegalStateException().isThrownBy(use).withMessageContaining("closed"));
        handle.close();
        batch.close();
    }

    @OnTargets(heavy = true)
    void anotherGroupRejectsAClosedGroupsTensorsAndGoesOn(Target target) {
        try (TestGroup testGroup = open(target)) {
            List<RankStep> steps = testGroup.prepare(inputs(target), DispatchOptions.defaults());
            RankStep first = steps.get(testGroup.firstLocalRank());
            Tensor valid = first.tokens;
            Tensor freed;
            try (TestGroup other = open(target.forSecondGroup())) {
                freed = other.ranks().get(first.rank()).allocate(valid.type(), valid.shape());
            }
            testGroup.onRank(steps, 0, step -> step.tokens = freed);
            testGroup.runOnEach(
                    steps, step -> assertThat(step.rejectedDispatch()).contains("tokens whose group is closed"));
            first.tokens = valid;
            assertThatExceptionOfType(BadCallException.class).isThrownBy(() -> first.lane.copy(valid, freed));

            testGroup.runOnEach(steps, RankStep::dispatch);
            testGroup.runOnEach(
                    steps,
                    step -> assertRejected(step.group, () -> {
                        try (Dispatched batch = step.batch) {
                            step.lane.combine(batch, step.rank() == 0 ? freed : step.result);
                        }
                    }));
            testGroup.runOnEach(steps, step -> {
                Tensor output = step.rank() == 0 ? freed : step.result;
                assertRejected(step.group, () -> step.group.collectives().allReduce(step.tokens, output));
            });
            testGroup.roundTrip(steps);
        }
    }

    /** The peer comes late, so the call is waiting for it when the memory that it will write is closed. */
    @OnTargets(heavy = true)
    void closingWhatACallWasGivenWaitsForTheCall(Target target) {
        try (TestGroup testGroup = open(target);
                TestGroup owner = open(target.forSecondGroup())) {
            List<RankStep> steps = testGroup.prepare(inputs(target), DispatchOptions.defaults());
            testGroup.onRank(steps, 0, first -> {
                first.result = owner.ranks().get(0).allocate(first.result.type(), first.result.shape());
                first.keepIn = first.group.newHandle();
            });
            testGroup.runOnEach(steps, RankStep::dispatch);
            List<CompletableFuture<Throwable>> combining = new ArrayList<>();
            List<CompletableFuture<Throwable>> closing = new ArrayList<>();
            testGroup.onRank(steps, 0, first -> {
                combining.add(inThread(first::combine));
                while (first.group.metrics().stream()
                        .noneMatch(metric -> metric.tags().containsValue("combine") && metric.value() > 0)) {
                    Thread.onSpinWait();
                }
                LockSupport.parkNanos(100_000_000);
                closing.addAll(List.of(inThread(owner::close), inThread(first.keepIn::close)));
                LockSupport.parkNanos(100_000_000);
                assertThat(closing).noneMatch(CompletableFuture::isDone);
            });
            testGroup.runOnEach(steps, step -> {
                if (step.rank() != 0) {
                    step.combine();
                }
            });
            combining.forEach(combined -> assertThat(combined.join()).isNull());
            closing.forEach(closed -> assertThat(closed.join()).isNull());
        }
    }

    /** On the CPU the timeout outlasts the test's own deadline, so a wait that the close did not end fails the test. */
    @OnTargets(threadsOnly = true)
    void severalThreadsMayCloseInMidCall(Target target) {
        Random random = new Random(Targets.seed());
        for (int round = 0; round < ROUNDS; round++) {
            TestGroup testGroup = open(target, target.options(2));
            List<RankStep> steps = testGroup.prepare(INPUTS, DispatchOptions.defaults());
            List<CompletableFuture<Throwable>> users = new ArrayList<>();
            int kind = round;
            steps.forEach(step -> step.keepIn = step.group.newHandle());
            List<Tensor> sums = testGroup.map(rank -> rank.allocate(DataType.FP32, 64));
            steps.forEach(step -> users.add(inThread(() -> useForEver(step, sums.get(step.rank()), kind))));
            LockSupport.parkNanos(random.nextInt(10_000_000));
            boolean interrupted = random.nextBoolean();
            List<CompletableFuture<Throwable>> closers = new ArrayList<>();
            for (int i = 0; i < 4; i++) {
                ExpertGroup group = testGroup.ranks().get(i % 2);
                closers.add(inThread(() -> {
                    if (interrupted) {
                        Thread.currentThread().interrupt();
                    }
                    group.metrics().forEach(metric -> metric.value());
                    group.close();
                }));
            }
            closers.forEach(closer -> assertThat(closer.join())
                    .satisfiesAnyOf(
                            error -> assertThat(error).isNull(),
                            error -> assertThat(error)
                                    .isInstanceOf(EpException.class)
                                    .hasNoSuppressedExceptions()));
            users.forEach(
                    user -> assertThat(user.join()).isInstanceOfAny(EpException.class, IllegalStateException.class));
            testGroup.close();
        }
    }

    @OnTargets(heavy = true, threadsOnly = true, paths = DataPath.FULL)
    void tooLittleMemoryIsAnErrorWithTheSizesAndTheGroupGoesOn(Target target) {
        assertThatExceptionOfType(SetupException.class)
                .isThrownBy(() -> TestGroup.open(
                        target,
                        TestGroup.spec(target, INPUTS)
                                .channelBytes(1L << 40)
                                .lanes(16)
                                .hidden(1 << 24)
                                .maxTokens(1 << 12),
                        2))
                .withMessageMatching(".*a rank needs \\d+ bytes.*has \\d+ .*free.*");
        try (TestGroup testGroup = open(target, target.options(2))) {
            assertThatExceptionOfType(SetupException.class)
                    .isThrownBy(() -> testGroup.ranks().get(0).allocate(DataType.UINT8, 1L << 45))
                    .withMessageContainingAll("32.0 TiB", "free");
            testGroup.roundTrip(INPUTS, DispatchOptions.defaults());
        }
    }

    private static void useForEver(RankStep step, Tensor sum, int kind) {
        ExpertGroup group = step.group;
        while (true) {
            switch (kind % 6) {
                case 0 -> {
                    step.dispatch();
                    step.batch.rowCount();
                    step.combine();
                }
                case 1 -> {
                    try (Dispatched batch = group.lane(1)
                            .sendDispatch(step.tokens, step.routing(), step.options)
                            .receive()) {
                        group.lane(1)
                                .sendCombine(batch, step.result, step.combineOptions)
                                .receive();
                    }
                    group.lane(1).synchronize();
                }
                case 2 -> group.collectives().allReduce(sum, sum);
                case 3 -> {
                    group.channel(1 - step.rank()).putWithSignal(0, 512, 512);
                    group.channel(1 - step.rank()).await();
                }
                case 4 -> group.setPlacement(group.placement());
                default -> {
                    // Ranks that wait for each other in different ways, which only a close can end.
                    if (step.rank() == 0) {
                        group.setPlacement(group.placement());
                    } else {
                        group.channel(0).await();
                    }
                }
            }
            group.check();
        }
    }

    private static void assertRejected(ExpertGroup group, Runnable call) {
        assertThatExceptionOfType(BadCallException.class)
                .isThrownBy(() -> {
                    call.run();
                    group.check();
                })
                .withMessageContaining("whose group is closed");
        group.check();
    }

    private static Inputs.Stored inputs(Target target) {
        return InputsBuilder.ofRanks(target.ranksOr(2)).build();
    }

    private static TestGroup open(Target target) {
        return open(target, target.options(target.ranksOr(2)));
    }

    private static TestGroup open(Target target, GroupOptions options) {
        GroupSpec.Builder spec = TestGroup.spec(target, inputs(target)).lanes(2).channelBytes(1024);
        // Two such groups must fit on one GPU together.
        return TestGroup.open(target, spec, target.ranksOr(2), options.with("sms", "4"));
    }

    /** Gives what the action throws, or null. */
    private static CompletableFuture<Throwable> inThread(ThrowingCallable action) {
        return CompletableFuture.supplyAsync(() -> catchThrowable(action), task -> {
                    Thread thread = new Thread(task);
                    thread.setDaemon(true);
                    thread.start();
                })
                .orTimeout(25, TimeUnit.SECONDS);
    }
}
