package io.ep4j.internal.contract;

import static io.ep4j.internal.cli.reference.Collective.ALL_GATHER;
import static io.ep4j.internal.cli.reference.Collective.ALL_REDUCE;
import static io.ep4j.internal.cli.reference.Collective.ALL_TO_ALL;
import static io.ep4j.internal.cli.reference.Collective.REDUCE_SCATTER;
import static io.ep4j.internal.contract.CollectivesTest.LARGE;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.ep4j.BadCallException;
import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.GroupSpec;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Collective;
import io.ep4j.internal.contract.harness.Exchange;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.Rig;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.topology.DataPath;
import java.util.Arrays;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;

/** One rank's bad or different collective gives every rank the same error, once, and the next call works. */
class BadCollectivesTest {
    private static final int PART = 24;

    /**
     * A way to spoil one rank's call.
     *
     * @param words what the error must mention
     */
    private record Fault(String name, Function<Rig, Exchange> good, Consumer<Exchange.End> spoil, String... words) {}

    @OnTargets
    void aTensorThatDoesNotFit(Target target) {
        check(
                target,
                new Fault("short output", even(ALL_REDUCE, PART), end -> end.output = less(end.output), "output"),
                new Fault("short, in rounds", even(ALL_REDUCE, LARGE), end -> end.output = less(end.output), "output"),
                new Fault("short gather", even(ALL_GATHER, PART), end -> end.output = less(end.output), "output"),
                new Fault("no equal parts", even(ALL_TO_ALL, PART), BadCollectivesTest::shorten),
                new Fault("types", even(ALL_GATHER, PART), end -> end.output = as(end.output, DataType.INT32), "INT32"),
                new Fault("no sum", even(REDUCE_SCATTER, PART), end -> retype(end, DataType.UINT8), "UINT8"),
                new Fault("device", even(ALL_REDUCE, PART), end -> end.input = elsewhere(end.input), "cuda:63"),
                new Fault("strides", even(ALL_REDUCE, 8), end -> end.input = end.input.withStrides(2), "contiguous"),
                new Fault("overlap", even(ALL_TO_ALL, PART), end -> end.input = end.output, "overlap"),
                new Fault("part overlap", even(ALL_REDUCE, PART), end -> end.input = next(end.output), "overlap"));
    }

    @OnTargets
    void countsThatDoNotFit(Target target) {
        check(
                target,
                new Fault("too few", uneven(ALL_GATHER), end -> end.counts = Arrays.copyOf(end.counts, 1), "counts"),
                new Fault("ragged", uneven(ALL_TO_ALL), end -> end.counts[1] = new long[1], "counts"),
                new Fault("negative", uneven(REDUCE_SCATTER), end -> end.counts[0][1] = -1, "-1"),
                new Fault("huge", uneven(REDUCE_SCATTER), end -> Arrays.fill(end.counts[0], Long.MAX_VALUE)),
                new Fault("not the input's", uneven(ALL_TO_ALL), end -> end.input = less(end.input), "input"));
    }

    @OnTargets
    void ranksThatDisagree(Target target) {
        // A count between two other ranks, which its own tensors cannot contradict.
        Consumer<Exchange.End> others = end -> end.counts[(end.rank + 1) % 2][(end.rank + 1) % 2]++;
        check(
                target,
                new Fault("collective", even(ALL_TO_ALL, PART), end -> end.op = ALL_REDUCE),
                new Fault("type", even(ALL_REDUCE, PART), end -> retype(end, DataType.INT32)),
                new Fault("length", even(ALL_REDUCE, PART), BadCollectivesTest::shorten),
                new Fault("rounds", even(ALL_REDUCE, LARGE), BadCollectivesTest::oneRound),
                new Fault(
                        "nothing at all",
                        even(ALL_GATHER, PART),
                        end -> end.input = end.output = end.output.slice(0, 0)),
                new Fault("counts", uneven(ALL_TO_ALL), others));
    }

    @OnTargets(paths = DataPath.FULL)
    void inputsAtDifferentPlacesInTheWindow(Target target) {
        Function<Rig, Exchange> inWindow = even(ALL_REDUCE, PART).andThen(exchange -> exchange.inWindow(0));
        check(
                target,
                new Fault("further on", inWindow, end -> end.input = next(next(next(next(end.input))))),
                new Fault("unaligned", inWindow, end -> end.input = next(end.input)),
                new Fault("outside it", inWindow, end -> end.input = end.group.allocate(DataType.FP32, PART)));
    }

    @OnTargets(paths = DataPath.FULL)
    void twoRanksThatWouldSumInHalves(Target target) {
        check(
                target,
                2,
                new Fault("short output", even(ALL_REDUCE, LARGE), end -> end.output = less(end.output), "output"),
                new Fault("length", even(ALL_REDUCE, LARGE), BadCollectivesTest::shorten),
                new Fault("rounds", even(ALL_REDUCE, LARGE), BadCollectivesTest::oneRound));
    }

    private static void check(Target target, Fault... faults) {
        check(target, target.ranks(), faults);
    }

    private static void check(Target target, int ranks, Fault... faults) {
        try (Rig rig = CollectivesTest.open(target, GroupSpec.builder().channelBytes(4096), ranks)) {
            Exchange good = Exchange.even(rig, ALL_REDUCE, DataType.INT32, Targets.size(9001, 901));
            for (int i = 0; i < faults.length; i++) {
                Fault fault = faults[i];
                int culprit = (ranks - 1 + i) % ranks;
                Exchange exchange = fault.good().apply(rig);
                rig.run(rank -> exchange.on(rank).load(1));
                rig.on(rig.ranks(), culprit, rank -> fault.spoil().accept(exchange.on(rank)));
                List<String> errors = rig.map(rank -> refusal(exchange.on(rank), fault));
                assertThat(errors).as(fault.name()).containsOnly(errors.get(0));
                assertThat(errors.get(0)).as(fault.name()).contains("rank ");
                if (fault.words().length > 0) {
                    assertThat(errors.get(0))
                            .containsPattern("rank " + culprit + "\\b")
                            .contains(fault.words());
                }
                rig.ranks().stream()
                        .filter(rank -> rank.rank() != culprit)
                        .forEach(rank -> assertAllOnes(exchange.on(rank), fault));
                Exchange.checkAll(rig, List.of(good));
            }
        }
    }

    private static String refusal(Exchange.End end, Fault fault) {
        BadCallException error = catchThrowableOfType(BadCallException.class, () -> {
            end.call();
            end.group.check();
        });
        assertThat(error).as("the error of rank %d: %s", end.rank, fault.name()).isNotNull();
        end.group.check();
        return error.getMessage();
    }

    private static void assertAllOnes(Exchange.End end, Fault fault) {
        end.fetch();
        end.checkSurroundings();
        int[] words = new int[end.got().elements()];
        end.got().bytes().asIntBuffer().get(words);
        assertThat(words)
                .as("the output of rank %d: %s", end.rank, fault.name())
                .containsOnly(-1);
    }

    private static Function<Rig, Exchange> even(Collective op, int part) {
        return rig -> Exchange.even(rig, op, DataType.FP32, part);
    }

    private static Function<Rig, Exchange> uneven(Collective op) {
        return rig -> Exchange.uneven(rig, op, DataType.FP32, 5, 17, 2);
    }

    private static void oneRound(Exchange.End end) {
        end.input = end.input.slice(0, PART);
        end.output = end.output.slice(0, PART);
    }

    private static void shorten(Exchange.End end) {
        end.input = less(end.input);
        end.output = less(end.output);
    }

    private static void retype(Exchange.End end, DataType type) {
        end.input = as(end.input, type);
        end.output = as(end.output, type);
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
