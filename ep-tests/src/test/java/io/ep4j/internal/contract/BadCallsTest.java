package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.ep4j.BadCallException;
import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.DispatchOptions;
import io.ep4j.Layout;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;

/** A bad argument on one rank gives every rank the same clear error, once, and the next call works. */
class BadCallsTest {
    private static final int TOKENS = 12;
    private static final int HIDDEN = 200;
    private static final int TOP_K = 3;

    /**
     * A way to make one rank's call invalid.
     *
     * @param words what the error must mention, besides the rank
     */
    private record Fault(String name, Consumer<RankStep> corrupt, String... words) {}

    @OnTargets
    void anIdOutOfRange(Target target) {
        int experts = 2 * target.ranks() + 1;
        checkDispatchFaults(
                target,
                new Fault("one too high", step -> setId(step, experts), "token 7", "top-k position 2", " " + experts),
                new Fault("below -1", step -> setId(step, -2), "token 7", "top-k position 2", "-2"),
                new Fault("valid in its low half", step -> setId(step, (1L << 32) + 1), "token 7", "4294967297"),
                new Fault("-1 in its low half", step -> setId(step, (1L << 32) - 1), "token 7", "4294967295"));
    }

    @OnTargets
    void tooManyTokens(Target target) {
        Consumer<RankStep> corrupt = step -> {
            step.tokens = step.group.allocate(DataType.BF16, TOKENS + 1, HIDDEN);
            step.ids = step.group.allocate(DataType.INT64, TOKENS + 1, TOP_K);
            step.weights = step.group.allocate(DataType.FP32, TOKENS + 1, TOP_K);
        };
        checkDispatchFaults(target, new Fault("one too many", corrupt, "13", "12", "Tokens"));
    }

    @OnTargets
    void aDispatchTensorOfTheWrongShape(Target target) {
        checkDispatchFaults(
                target,
                new Fault("short rows", step -> step.tokens = shaped(step.tokens, TOKENS, HIDDEN - 1), "199", "200"),
                new Fault("flat tokens", step -> step.tokens = shaped(step.tokens, HIDDEN), "tokens"),
                new Fault("fewer ids", step -> step.ids = step.ids.slice(0, TOKENS - 1), "ids", "11"),
                new Fault("narrow ids", step -> step.ids = shaped(step.ids, TOKENS, TOP_K - 1), "ids"),
                new Fault("fewer weights", step -> step.weights = step.weights.slice(0, 1), "weights"));
    }

    @OnTargets
    void aDispatchTensorOfTheWrongType(Target target) {
        checkDispatchFaults(
                target,
                new Fault("integer tokens", step -> step.tokens = typed(step.tokens, DataType.UINT8), "UINT8"),
                new Fault("not in the spec", step -> step.tokens = typed(step.tokens, DataType.FP16), "FP16"),
                new Fault("float ids", step -> step.ids = typed(step.ids, DataType.FP32), "ids", "FP32"),
                new Fault(
                        "integer weights",
                        step -> step.weights = typed(step.weights, DataType.INT32),
                        "weights",
                        "INT32"));
    }

    @OnTargets
    void aDispatchTensorOnTheWrongDevice(Target target) {
        checkDispatchFaults(
                target,
                new Fault("tokens", step -> step.tokens = elsewhere(step.tokens), "tokens", "cuda:63"),
                new Fault("ids", step -> step.ids = elsewhere(step.ids), "ids", "cuda:63"),
                new Fault("weights", step -> step.weights = elsewhere(step.weights), "weights", "cuda:63"));
    }

    @OnTargets(gpuOnly = true)
    void hostMemoryOnAGpu(Target target) {
        checkDispatchFaults(
                target,
                new Fault("tokens", step -> step.tokens = step.part().tokens().view(), "cpu"));
    }

    @OnTargets
    void fp8TokensWithoutTheirScales(Target target) {
        Function<RankStep, Tensor> fp8 = step -> typed(step.tokens, DataType.FP8_E4M3);
        checkDispatchFaults(
                target,
                new Fault("none", step -> step.tokens = fp8.apply(step), "scales"),
                new Fault("misshapen", step -> step.tokens = fp8.apply(step).withScales(step.weights), "scales"));
    }

    @OnTargets
    void optionsThatTheSpecDidNotAllowFor(Target target) {
        DispatchOptions byExpert = DispatchOptions.defaults().withLayout(Layout.EXPERT);
        checkDispatchFaults(
                target,
                new Fault("alignment", step -> step.options = byExpert.withExpertAlignment(16), "16", "Alignment"));
    }

    @OnTargets
    void optionsThatDifferBetweenRanks(Target target) {
        Consumer<RankStep> fp8 = step -> step.options = step.options.withCastToFp8(true);
        checkDispatchFaults(target, new Fault("cast on one rank", fp8, "FP8", "same options"));
        checkDispatchFaults(
                target, new Fault("layout", step -> step.options = step.options.withLayout(Layout.EXPERT), "EXPERT"));
    }

    @OnTargets
    void tokensThatAreNotContiguousAlongARow(Target target) {
        checkDispatchFaults(
                target, new Fault("transposed", step -> step.tokens = step.tokens.withStrides(1, TOKENS), "stride"));
    }

    @OnTargets(paths = {DataPath.FULL, DataPath.PROXY})
    void aLayoutThatTheSpecDidNotName(Target target) {
        checkDispatchFaults(
                target, new Fault("masked", step -> step.options = step.options.withLayout(Layout.MASKED), "MASKED"));
    }

    @OnTargets
    void aCombineTensorThatDoesNotFit(Target target) {
        checkCombineFaults(
                target,
                new Fault("fewer results", step -> step.result = step.result.slice(0, TOKENS - 1), "result", "11"),
                new Fault("short results", step -> step.result = shaped(step.result, TOKENS, 8), "result", "200"),
                new Fault("result type", step -> step.result = typed(step.result, DataType.FP16), "result", "FP16"),
                new Fault("result device", step -> step.result = elsewhere(step.result), "result", "cuda:63"),
                new Fault("outputs shape", outputs(own -> shaped(own, 1, 8)), "outputs"),
                new Fault("outputs too few", outputs(own -> own.slice(0, 1)), "outputs"),
                new Fault("outputs type", outputs(own -> typed(own, DataType.FP16)), "outputs", "FP16"),
                new Fault("outputs device", outputs(BadCallsTest::elsewhere), "outputs", "cuda:63"));
    }

    @OnTargets
    void twoRanksWithDifferentFaultsStillAgreeOnOne(Target target) {
        Inputs.Stored inputs = inputs(target);
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> steps = testGroup.prepare(inputs, DispatchOptions.defaults());
            testGroup.onRank(steps, 0, step -> step.ids = step.ids.slice(0, 1));
            testGroup.onRank(steps, 1, step -> step.weights = elsewhere(step.weights));
            List<String> errors = testGroup.map(rank -> {
                RankStep step = steps.get(rank.rank());
                if (!target.isGpu() || rank.rank() != 1) {
                    return step.rejectedDispatch();
                }
                // A GPU's host throws its own fault at once, and hears later of the one that all agreed on.
                assertThat(catchThrowableOfType(BadCallException.class, step::dispatch))
                        .hasMessageContainingAll("rank 1", "weights");
                return catchThrowableOfType(BadCallException.class, rank::check).getMessage();
            });
            assertAllSay(errors, new Fault("the lowest rank's", step -> {}, "ids"), 0);
            testGroup.roundTrip(inputs, DispatchOptions.defaults());
        }
    }

    private static Inputs.Stored inputs(Target target) {
        return InputsBuilder.forTarget(target)
                .hidden(HIDDEN)
                .topK(TOP_K)
                .tokens(TOKENS)
                .build();
    }

    /** Tries each fault on another rank and in another layout than the one before, all in one group. */
    private static void checkFaults(Target target, Fault[] faults, FaultyCall call) {
        Inputs.Stored inputs = inputs(target);
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (int i = 0; i < faults.length; i++) {
                int culprit = (inputs.ranks() - 1 + i) % inputs.ranks();
                DispatchOptions options = testGroup
                        .layoutVariants()
                        .get(i % testGroup.layoutVariants().size());
                assertAllSay(
                        call.errors(testGroup, testGroup.prepare(inputs, options), culprit, faults[i]),
                        faults[i],
                        culprit);
                testGroup.roundTrip(inputs, options);
            }
        }
    }

    private interface FaultyCall {
        List<String> errors(TestGroup testGroup, List<RankStep> steps, int culprit, Fault fault);
    }

    private static void checkDispatchFaults(Target target, Fault... faults) {
        checkFaults(target, faults, (testGroup, steps, culprit, fault) -> {
            testGroup.onRank(steps, culprit, fault.corrupt());
            return testGroup.map(rank -> steps.get(rank.rank()).rejectedDispatch());
        });
    }

    private static void checkCombineFaults(Target target, Fault... faults) {
        checkFaults(target, faults, (testGroup, steps, culprit, fault) -> {
            testGroup.runOnEach(steps, RankStep::dispatch);
            testGroup.runOnEach(steps, RankStep::checkDispatchAndRunExperts);
            testGroup.onRank(steps, culprit, fault.corrupt());
            return testGroup.map(rank -> {
                RankStep step = steps.get(rank.rank());
                BadCallException error = catchThrowableOfType(BadCallException.class, () -> {
                    step.combine();
                    rank.check();
                });
                assertThat(error)
                        .as("the error of rank %d: %s", rank.rank(), fault.name())
                        .isNotNull();
                rank.check();
                if (rank.rank() != culprit || step.combineOptions.outputs() != null) {
                    assertThat(step.downloadResult().floats()).containsOnly(Float.NaN);
                }
                return error.getMessage();
            });
        });
    }

    private static void assertAllSay(List<String> errors, Fault fault, int culprit) {
        assertThat(errors).as(fault.name()).containsOnly(errors.get(0));
        assertThat(errors.get(0))
                .as(fault.name())
                .containsPattern("rank " + culprit + "\\b")
                .contains(fault.words());
    }

    private static void setId(RankStep step, long id) {
        HostTensor ids = HostTensor.download(step.lane, step.ids);
        ids.row(7).setLong(2, id);
        step.lane.copy(ids.view(), step.ids);
    }

    private static Consumer<RankStep> outputs(Function<Tensor, Tensor> change) {
        return step -> {
            Tensor own = step.group.allocate(DataType.BF16, step.batch.outputs().shape());
            step.combineOptions = CombineOptions.defaults().withOutputs(change.apply(own));
        };
    }

    private static Tensor shaped(Tensor tensor, long... shape) {
        return Tensor.ofAddress(tensor.address(), tensor.device(), tensor.type(), shape);
    }

    private static Tensor typed(Tensor tensor, DataType type) {
        return Tensor.ofAddress(tensor.address(), tensor.device(), type, tensor.shape());
    }

    private static Tensor elsewhere(Tensor tensor) {
        return Tensor.ofAddress(tensor.address(), DeviceId.cuda(63), tensor.type(), tensor.shape());
    }
}
