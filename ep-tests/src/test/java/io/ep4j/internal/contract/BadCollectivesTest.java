package io.ep4j.internal.contract;

import static io.ep4j.internal.cli.reference.CollectiveOp.ALL_GATHER;
import static io.ep4j.internal.cli.reference.CollectiveOp.ALL_REDUCE;
import static io.ep4j.internal.cli.reference.CollectiveOp.ALL_TO_ALL;
import static io.ep4j.internal.cli.reference.CollectiveOp.REDUCE_SCATTER;
import static io.ep4j.internal.contract.CollectivesTest.LARGE;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.ep4j.BadCallException;
import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.GroupSpec;
import io.ep4j.Reduction;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.CollectiveOp;
import io.ep4j.internal.contract.harness.CollectiveCase;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.util.Arrays;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;

/** One rank's bad or different collective gives every rank the same error, once, and the next call works. */
class BadCollectivesTest {
    private static final int PART = 24;

    /**
     * A way to make one rank's call invalid.
     *
     * @param words what the error must mention
     */
    private record Fault(
            String name,
            Function<TestGroup, CollectiveCase> good,
            Consumer<CollectiveCase.RankCall> corrupt,
            String... words) {}

    @OnTargets
    void aTensorThatDoesNotFit(Target target) {
        check(
                target,
                new Fault(
                        "short output",
                        even(ALL_REDUCE, PART),
                        rankCall -> rankCall.output = less(rankCall.output),
                        "output"),
                new Fault(
                        "short, in rounds",
                        even(ALL_REDUCE, LARGE),
                        rankCall -> rankCall.output = less(rankCall.output),
                        "output"),
                new Fault(
                        "short gather",
                        even(ALL_GATHER, PART),
                        rankCall -> rankCall.output = less(rankCall.output),
                        "output"),
                new Fault("no equal parts", even(ALL_TO_ALL, PART), BadCollectivesTest::shorten),
                new Fault(
                        "types",
                        even(ALL_GATHER, PART),
                        rankCall -> rankCall.output = as(rankCall.output, DataType.INT32),
                        "INT32"),
                new Fault("no minimum", minimum(PART), rankCall -> retype(rankCall, DataType.UINT8), "UINT8"),
                new Fault("no sum", even(REDUCE_SCATTER, PART), rankCall -> retype(rankCall, DataType.UINT8), "UINT8"),
                new Fault(
                        "device",
                        even(ALL_REDUCE, PART),
                        rankCall -> rankCall.input = elsewhere(rankCall.input),
                        "cuda:63"),
                new Fault(
                        "strides",
                        even(ALL_REDUCE, 8),
                        rankCall -> rankCall.input = rankCall.input.withStrides(2),
                        "contiguous"),
                new Fault("overlap", even(ALL_TO_ALL, PART), rankCall -> rankCall.input = rankCall.output, "overlap"),
                new Fault(
                        "part overlap",
                        even(ALL_REDUCE, PART),
                        rankCall -> rankCall.input = next(rankCall.output),
                        "overlap"));
    }

    @OnTargets
    void countsThatDoNotFit(Target target) {
        check(
                target,
                new Fault(
                        "too few",
                        uneven(ALL_GATHER),
                        rankCall -> rankCall.counts = Arrays.copyOf(rankCall.counts, 1),
                        "counts"),
                new Fault("ragged", uneven(ALL_TO_ALL), rankCall -> rankCall.counts[1] = new long[1], "counts"),
                new Fault("negative", uneven(REDUCE_SCATTER), rankCall -> rankCall.counts[0][1] = -1, "-1"),
                new Fault("huge", uneven(REDUCE_SCATTER), rankCall -> Arrays.fill(rankCall.counts[0], Long.MAX_VALUE)),
                new Fault(
                        "not the input's",
                        uneven(ALL_TO_ALL),
                        rankCall -> rankCall.input = less(rankCall.input),
                        "input"));
    }

    @OnTargets
    void ranksThatDisagree(Target target) {
        // A count between two other ranks, which its own tensors cannot contradict.
        Consumer<CollectiveCase.RankCall> others =
                rankCall -> rankCall.counts[(rankCall.rank + 1) % 2][(rankCall.rank + 1) % 2]++;
        check(
                target,
                new Fault("collective", even(ALL_TO_ALL, PART), rankCall -> rankCall.op = ALL_REDUCE),
                new Fault("type", even(ALL_REDUCE, PART), rankCall -> retype(rankCall, DataType.INT32)),
                new Fault(
                        "maximum against sum", even(ALL_REDUCE, PART), rankCall -> rankCall.reduction = Reduction.MAX),
                new Fault("maximum against minimum", minimum(LARGE), rankCall -> rankCall.reduction = Reduction.MAX),
                new Fault("length", even(ALL_REDUCE, PART), BadCollectivesTest::shorten),
                new Fault("rounds", even(ALL_REDUCE, LARGE), BadCollectivesTest::oneRound),
                new Fault(
                        "nothing at all",
                        even(ALL_GATHER, PART),
                        rankCall -> rankCall.input = rankCall.output = rankCall.output.slice(0, 0)),
                new Fault("counts", uneven(ALL_TO_ALL), others));
    }

    @OnTargets(paths = DataPath.FULL)
    void inputsAtDifferentPlacesInTheWindow(Target target) {
        Function<TestGroup, CollectiveCase> inWindow =
                even(ALL_REDUCE, PART).andThen(collectiveCase -> collectiveCase.inWindow(0));
        check(
                target,
                new Fault("further on", inWindow, rankCall -> rankCall.input = next(next(next(next(rankCall.input))))),
                new Fault("unaligned", inWindow, rankCall -> rankCall.input = next(rankCall.input)),
                new Fault(
                        "outside it",
                        inWindow,
                        rankCall -> rankCall.input = rankCall.group.allocate(DataType.FP32, PART)));
    }

    @OnTargets(paths = DataPath.FULL)
    void twoRanksThatWouldSumInHalves(Target target) {
        check(
                target,
                2,
                new Fault(
                        "short output",
                        even(ALL_REDUCE, LARGE),
                        rankCall -> rankCall.output = less(rankCall.output),
                        "output"),
                new Fault("length", even(ALL_REDUCE, LARGE), BadCollectivesTest::shorten),
                new Fault("rounds", even(ALL_REDUCE, LARGE), BadCollectivesTest::oneRound));
    }

    private static void check(Target target, Fault... faults) {
        check(target, target.ranks(), faults);
    }

    private static void check(Target target, int ranks, Fault... faults) {
        try (TestGroup testGroup =
                CollectivesTest.open(target, GroupSpec.builder().channelBytes(4096), ranks)) {
            CollectiveCase good = CollectiveCase.even(testGroup, ALL_REDUCE, DataType.INT32, Targets.size(9001, 901));
            for (int i = 0; i < faults.length; i++) {
                Fault fault = faults[i];
                int culprit = (ranks - 1 + i) % ranks;
                CollectiveCase collectiveCase = fault.good().apply(testGroup);
                testGroup.run(rank -> collectiveCase.forRank(rank).load(1));
                testGroup.onRank(
                        testGroup.ranks(), culprit, rank -> fault.corrupt().accept(collectiveCase.forRank(rank)));
                List<String> errors = testGroup.map(rank -> rejection(collectiveCase.forRank(rank), fault));
                assertThat(errors).as(fault.name()).containsOnly(errors.get(0));
                assertThat(errors.get(0)).as(fault.name()).contains("rank ");
                if (fault.words().length > 0) {
                    assertThat(errors.get(0))
                            .containsPattern("rank " + culprit + "\\b")
                            .contains(fault.words());
                }
                testGroup.ranks().stream()
                        .filter(rank -> rank.rank() != culprit)
                        .forEach(rank -> assertAllOnes(collectiveCase.forRank(rank), fault));
                CollectiveCase.checkAll(testGroup, List.of(good));
            }
        }
    }

    private static String rejection(CollectiveCase.RankCall rankCall, Fault fault) {
        BadCallException error = catchThrowableOfType(BadCallException.class, () -> {
            rankCall.call();
            rankCall.group.check();
        });
        assertThat(error)
                .as("the error of rank %d: %s", rankCall.rank, fault.name())
                .isNotNull();
        rankCall.group.check();
        return error.getMessage();
    }

    private static void assertAllOnes(CollectiveCase.RankCall rankCall, Fault fault) {
        rankCall.fetch();
        rankCall.checkInputAndGuards();
        int[] words = new int[rankCall.fetchedOutput().elements()];
        rankCall.fetchedOutput().bytes().asIntBuffer().get(words);
        assertThat(words)
                .as("the output of rank %d: %s", rankCall.rank, fault.name())
                .containsOnly(-1);
    }

    private static Function<TestGroup, CollectiveCase> even(CollectiveOp op, int part) {
        return testGroup -> CollectiveCase.even(testGroup, op, DataType.FP32, part);
    }

    private static Function<TestGroup, CollectiveCase> minimum(int part) {
        return even(ALL_REDUCE, part).andThen(collectiveCase -> collectiveCase.reducedBy(Reduction.MIN));
    }

    private static Function<TestGroup, CollectiveCase> uneven(CollectiveOp op) {
        return testGroup -> CollectiveCase.uneven(testGroup, op, DataType.FP32, 5, 17, 2);
    }

    private static void oneRound(CollectiveCase.RankCall rankCall) {
        rankCall.input = rankCall.input.slice(0, PART);
        rankCall.output = rankCall.output.slice(0, PART);
    }

    private static void shorten(CollectiveCase.RankCall rankCall) {
        rankCall.input = less(rankCall.input);
        rankCall.output = less(rankCall.output);
    }

    private static void retype(CollectiveCase.RankCall rankCall, DataType type) {
        rankCall.input = as(rankCall.input, type);
        rankCall.output = as(rankCall.output, type);
    }

    private static Tensor less(Tensor tensor) {
        return tensor.slice(0, tensor.size(0) - 1);
    }

    /** Returns a tensor of the same length that starts one element later. */
    private static Tensor next(Tensor tensor) {
        return Tensor.ofAddress(
                tensor.address() + tensor.type().bytes(), tensor.device(), tensor.type(), tensor.shape());
    }

    private static Tensor as(Tensor tensor, DataType type) {
        return Tensor.ofAddress(tensor.address(), tensor.device(), type, tensor.shape());
    }

    private static Tensor elsewhere(Tensor tensor) {
        return Tensor.ofAddress(tensor.address(), DeviceId.cuda(63), tensor.type(), tensor.shape());
    }
}
