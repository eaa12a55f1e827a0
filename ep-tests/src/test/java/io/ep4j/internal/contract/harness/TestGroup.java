package io.ep4j.internal.contract.harness;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.ExpertLayer;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.LocalGroup;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.topology.Plan;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Function;
import org.opentest4j.TestAbortedException;

/**
 * A group that is open on a {@link Target}, with methods that run steps on all its ranks and check the results. In a
 * {@link SuiteJob}, this process holds only one of the ranks.
 */
public final class TestGroup implements LocalGroup {
    private final Target target;
    private final LocalGroup group;

    private TestGroup(Target target, LocalGroup group) {
        this.target = target;
        this.group = group;
    }

    /**
     * Returns a spec builder that fits these inputs, in every layout of the target, with or without the cast to FP8.
     */
    public static GroupSpec.Builder spec(Target target, Inputs.Stored inputs) {
        return GroupSpec.builder()
                .experts(inputs.experts())
                .topK(inputs.topK())
                .hidden(inputs.hidden())
                .maxTokens(inputs.maxTokens())
                .rowTypes(inputs.type(), DataType.FP8_E4M3)
                .maxExpertAlignment(8)
                .layouts(target.layouts().toArray(Layout[]::new));
    }

    public static TestGroup open(Target target, Inputs.Stored inputs) {
        return open(target, spec(target, inputs), inputs.ranks());
    }

    public static TestGroup open(Target target, GroupSpec.Builder spec, int ranks) {
        return open(target, spec, ranks, target.options(ranks));
    }

    /**
     * Opens a group, and asserts that its plan matches the target. A test that fell back to another path would prove
     * nothing.
     */
    public static TestGroup open(Target target, GroupSpec.Builder spec, int ranks, GroupOptions options) {
        LocalGroup group = SuiteJob.isEnabled()
                ? SuiteJob.join().open(spec.build(), ranks, options)
                : ExpertGroup.openLocal(spec.build(), ranks, options);
        try {
            group.ranks().forEach(rank -> {
                Plan plan = rank.plan();
                assertThat(rank.device().id().kind())
                        .isEqualTo(target.testDevice().device());
                assertThat(plan.path()).isEqualTo(target.path());
                assertThat(plan.islands()).isEqualTo(target.islands(ranks));
                assertThat(plan.network()).isEqualTo(plan.islands().size() == 1 ? "none" : target.transport());
            });
            return new TestGroup(target, group);
        } catch (AssertionError e) {
            group.close();
            throw e;
        }
    }

    /**
     * Wraps ranks of this JVM that are already open, such as those that a shrink returns. Closing the result closes
     * them.
     */
    public static TestGroup ofRanks(Target target, List<ExpertGroup> ranks) {
        return new TestGroup(target, new ThreadPerTaskGroup(ranks));
    }

    /** Opens a group for these inputs, and checks a step with each of {@link #allVariants}. */
    public static void checkAllVariants(Target target, Inputs.Stored inputs) {
        try (TestGroup testGroup = open(target, inputs)) {
            testGroup.allVariants().forEach(options -> testGroup.roundTrip(inputs, options));
        }
    }

    /** Returns options for each layout of the target. */
    public List<DispatchOptions> layoutVariants() {
        return target.layouts().stream()
                .map(DispatchOptions.defaults()::withLayout)
                .toList();
    }

    /**
     * Returns {@link #layoutVariants}, followed by the same layouts with the cast to FP8 and, in layout EXPERT, with
     * padding.
     */
    public List<DispatchOptions> allVariants() {
        List<DispatchOptions> all = new ArrayList<>(layoutVariants());
        for (DispatchOptions options : layoutVariants()) {
            all.add(options.withCastToFp8(true).withExpertAlignment(options.layout() == Layout.EXPERT ? 4 : 1));
        }
        return all;
    }

    /** Returns the first rank whose objects are in this process. */
    public int firstLocalRank() {
        return ranks().iterator().next().rank();
    }

    /** Returns whether a rank's objects are in this process. That is always so, except in a job of processes. */
    public boolean isLocal(int rank) {
        return ranks().stream().anyMatch(own -> own.rank() == rank);
    }

    /** Acts on one rank's item, on the calling thread. Does nothing if another process holds that rank. */
    public <T> void onRank(List<T> items, int rank, Consumer<T> action) {
        if (isLocal(rank)) {
            action.accept(items.get(rank));
        }
    }

    /** Does {@link #map} on the calling thread, for work that must not overlap another rank's on one GPU. */
    public <T> List<T> mapOnCallingThread(Function<ExpertGroup, T> task) {
        return SuiteJob.isEnabled() ? map(task) : ranks().stream().map(task).toList();
    }

    /** Does {@link #map} for one rank after another. */
    public <T> List<T> mapSequentially(Function<ExpertGroup, T> task) {
        Map<Integer, T> results = new ConcurrentHashMap<>();
        for (int next = 0; next < ranks().size(); next++) {
            onRank(ranks(), next, rank -> results.put(rank.rank(), task.apply(rank)));
            run(rank -> {});
        }
        return map(rank -> results.get(rank.rank()));
    }

    /**
     * Makes a call on all ranks, with one rank starting late. Just before the late rank starts, the test can inspect
     * the other ranks.
     *
     * @param late the rank that starts late
     * @param millis how long the late rank waits
     * @param meanwhile gets each other rank, and whether that rank's call has already returned
     */
    public void callWithLateRank(
            int late, long millis, Consumer<ExpertGroup> call, BiConsumer<ExpertGroup, Boolean> meanwhile) {
        List<CompletableFuture<Void>> calls = map(rank -> {
            if (rank.rank() == late) {
                return new CompletableFuture<>();
            }
            CompletableFuture<Boolean> begun = new CompletableFuture<>();
            CompletableFuture<Void> ended = CompletableFuture.runAsync(
                    () -> {
                        begun.complete(true);
                        call.accept(rank);
                    },
                    task -> new Thread(task).start());
            begun.join();
            return ended;
        });
        run(rank -> {
            new CompletableFuture<Boolean>()
                    .completeOnTimeout(true, millis, TimeUnit.MILLISECONDS)
                    .join();
            if (rank.rank() != late) {
                meanwhile.accept(rank, calls.get(rank.rank()).isDone());
            }
        });
        run(rank -> {
            if (rank.rank() == late) {
                call.accept(rank);
            } else {
                calls.get(rank.rank()).join();
            }
        });
    }

    /** Puts each rank's inputs on its device. No call may be in flight. */
    public List<RankStep> prepare(Inputs.Stored inputs, DispatchOptions options) {
        return map(rank -> new RankStep(rank, inputs, options));
    }

    /** Does {@link #prepare(Inputs.Stored, DispatchOptions)} for a kind of step. */
    public <S extends RankStep> List<S> prepare(StepKind<S> kind, Inputs.Stored inputs, DispatchOptions options) {
        return map(rank -> kind.prepare(rank, inputs, options));
    }

    /** Prepares steps of a layer, given each rank's object for that layer. */
    public <S extends RankStep> List<S> prepare(
            StepKind<S> kind, Inputs.Stored inputs, DispatchOptions options, List<ExpertLayer> layer) {
        return map(rank -> kind.prepare(rank, inputs, options.withLayer(layer.get(rank.rank()))));
    }

    /** Prepares to send the tokens of {@code gradients} by the handles of a forward step, and to sum them unweighted. */
    public List<HandleStep> prepareReplay(List<? extends HandleStep> forward, Inputs.Stored gradients) {
        return map(rank -> forward.get(rank.rank()).prepareReplay(gradients));
    }

    /** Makes a layer with the shape of these inputs, and returns each rank's object for it. */
    public List<ExpertLayer> newLayer(Inputs.Stored inputs) {
        return map(rank -> rank.newLayer(inputs.experts(), inputs.topK(), inputs.hidden()));
    }

    /** Dispatches, checks the batch and runs the experts, but does not combine. */
    public <S extends RankStep> List<S> dispatch(List<S> steps) {
        runOnEach(steps, RankStep::dispatch);
        runOnEach(steps, RankStep::checkDispatchAndRunExperts);
        return steps;
    }

    /** Combines steps whose experts have run, and checks the results. */
    public <S extends RankStep> List<S> combine(List<S> steps) {
        runOnEach(steps, RankStep::overwriteResult);
        runOnEach(steps, RankStep::combine);
        runOnEach(steps, RankStep::checkCombine);
        run(ExpertGroup::check);
        return steps;
    }

    /** Returns every rank's {@link RankStep#checksums}. */
    public List<String> checksums(List<? extends RankStep> steps) {
        return map(rank -> steps.get(rank.rank()).checksums());
    }

    /** Returns every rank's {@link RankStep#resultChecksum}. */
    public List<String> resultChecksums(List<? extends RankStep> steps) {
        return map(rank -> steps.get(rank.rank()).resultChecksum());
    }

    /** Runs an action on every rank's step at once, each on its rank's thread. */
    public <S extends RankStep> void runOnEach(List<S> steps, Consumer<? super S> action) {
        run(rank -> action.accept(steps.get(rank.rank())));
    }

    /** Dispatches, runs the experts and combines, checking all against the reference. */
    public List<RankStep> roundTrip(Inputs.Stored inputs, DispatchOptions options) {
        return roundTrip(prepare(inputs, options));
    }

    /**
     * Runs and checks one step. The ranks wait for each other between calls and checks, so that a failed check on one
     * rank does not leave the others waiting for a timeout.
     */
    public <S extends RankStep> List<S> roundTrip(List<S> steps) {
        try {
            runOnEach(steps, RankStep::dispatch);
            runOnEach(steps, RankStep::checkDispatchAndRunExperts);
            runOnEach(steps, RankStep::combine);
            runOnEach(steps, RankStep::checkCombine);
            run(ExpertGroup::check);
        } catch (TestAbortedException e) {
            throw e;
        } catch (RuntimeException | AssertionError e) {
            throw new AssertionError(
                    e.getMessage() + "\n  on " + target + " with " + steps.get(firstLocalRank()).options, e);
        }
        return steps;
    }

    @Override
    public List<ExpertGroup> ranks() {
        return group.ranks();
    }

    @Override
    public <T> List<T> map(Function<ExpertGroup, T> task) {
        return group.map(task);
    }

    @Override
    public void close() {
        group.close();
    }
}
