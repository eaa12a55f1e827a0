package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.common.collect.Iterables;
import com.google.common.primitives.Longs;
import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.EpException;
import io.ep4j.Layout;
import io.ep4j.SumOrder;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.HandleStep;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Rejection;
import io.ep4j.internal.contract.harness.StepKind;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.IntUnaryOperator;
import java.util.stream.IntStream;

/** The exact bits of a combine in each order, and weight gradients that are summed over the ranks. */
class SumOrderTest {
    private static final DispatchOptions BY_EXPERT = DispatchOptions.defaults().withLayout(Layout.EXPERT);
    private static final CombineOptions UNWEIGHTED = CombineOptions.defaults().withWeighted(false);
    private static final int TOP_K = 6;

    /** Token 2 is routed nowhere, and some choices are skipped. */
    private static InputsBuilder builder(Target target) {
        return InputsBuilder.forTarget(target)
                .topK(TOP_K)
                .tokens(13, 5, 0, 20)
                .router((token, k, drawn) -> token == 2 || (token + k) % 7 == 0 ? -1 : drawn);
    }

    /** An FP32 sum shows the order of its terms, and a BF16 sum shows where it was rounded. */
    @OnTargets
    void eachOrderGivesItsOwnBits(Target target) {
        checkBits(target, builder(target).type(DataType.FP32).hidden(40), 0);
        checkBits(target, builder(target).hidden(1096), 0);
    }

    @OnTargets
    void biasesAndResultsMayBeUnaligned(Target target) {
        checkBits(target, builder(target).hidden(600), 1);
        checkBits(target, builder(target).hidden(77), 0);
    }

    private static void checkBits(Target target, InputsBuilder builder, int biasOffset) {
        Inputs.Stored inputs = builder.build();
        List<Inputs.Stored> biases =
                List.of(builder.seed(1).build(), builder.seed(2).build());
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            int variant = 0;
            for (StepKind<?> kind : StepKind.all(target)) {
                for (SumOrder order : SumOrder.values()) {
                    List<Inputs.Stored> used = biases.subList(0, 2 - variant++ % 3);
                    List<? extends RankStep> steps = testGroup.prepare(kind, inputs, BY_EXPERT);
                    steps.forEach(step -> step.combineOptions = options(step, order, used, biasOffset));
                    testGroup.dispatch(steps);
                    testGroup.runOnEach(steps, RankStep::combine);
                    testGroup.runOnEach(steps, step -> {
                        step.group.check();
                        HostTensor result = step.downloadResult();
                        ExactSum reference = new ExactSum(step, target.path() == DataPath.LOW_LATENCY, used);
                        for (int token = 0; token < result.size(0); token++) {
                            assertThat(result.row(token).floats())
                                    .as("token %d of rank %d, %s, %s", token, step.rank(), kind, order)
                                    .containsExactly(reference.of(token));
                        }
                    });
                }
            }
        }
    }

    private static CombineOptions options(RankStep step, SumOrder order, List<Inputs.Stored> biases, int offset) {
        CombineOptions options = UNWEIGHTED.withSumOrder(order);
        for (Inputs.Stored bias : biases) {
            Tensor given = bias.parts().get(step.rank()).tokens().upload(step.group);
            options = options.bias() == null
                    ? options.withBias(step.copyWithStrides(given, offset, given.size(1), 1))
                    : options.withSecondBias(given);
        }
        return options;
    }

    /** Sums as api.md says: each rank's outputs, then each island's, then the token's. */
    private record ExactSum(RankStep step, boolean lowLatency, List<Inputs.Stored> biases) {
        private record Term(int rank, int firstChoice, int lastChoice, float[] values) {}

        float[] of(int token) {
            boolean byLast = step.combineOptions.sumOrder() == SumOrder.LAST_CHOICE;
            List<Term> terms = sumGroups(outputs(token), rank -> rank);
            if (!lowLatency) {
                List<List<Integer>> islands = step.group.plan().islands();
                IntUnaryOperator island = rank -> Iterables.indexOf(islands, members -> members.contains(rank));
                int unrounded = byLast && islands.size() > 1 ? -1 : island.applyAsInt(step.rank());
                terms = sumGroups(
                        terms, rank -> island.applyAsInt(rank) == unrounded ? -1 - rank : island.applyAsInt(rank));
            }
            List<float[]> all = new ArrayList<>(terms.stream().map(Term::values).toList());
            all.addAll(
                    byLast ? 0 : all.size(),
                    biases.stream()
                            .map(bias -> bias.parts()
                                    .get(step.rank())
                                    .tokens()
                                    .row(token)
                                    .floats())
                            .toList());
            return roundedSum(all);
        }

        /** An id that is repeated within a token has one output. */
        private List<Term> outputs(int token) {
            List<Long> ids = Longs.asList(step.part().ids().row(token).longs());
            float[] row = step.part().tokens().row(token).floats();
            return ids.stream()
                    .distinct()
                    .filter(id -> id >= 0)
                    .map(id -> new Term(
                            step.inputs.placement().owner(id),
                            ids.indexOf(id),
                            ids.lastIndexOf(id),
                            roundedSum(List.of(step.referenceExperts.apply(id.intValue(), row)))))
                    .toList();
        }

        /** Replaces the terms of each group of ranks by their rounded sum, and sorts those sums. */
        private List<Term> sumGroups(List<Term> terms, IntUnaryOperator groupOfRank) {
            Map<Integer, List<Term>> groups = new LinkedHashMap<>();
            terms.forEach(
                    term -> groups.computeIfAbsent(groupOfRank.applyAsInt(term.rank()), unused -> new ArrayList<>())
                            .add(term));
            boolean byLast = step.combineOptions.sumOrder() == SumOrder.LAST_CHOICE;
            return groups.values().stream()
                    .map(group -> new Term(
                            group.get(0).rank(),
                            group.stream().mapToInt(Term::firstChoice).min().orElseThrow(),
                            group.stream().mapToInt(Term::lastChoice).max().orElseThrow(),
                            roundedSum(group.stream().map(Term::values).toList())))
                    .sorted(Comparator.comparingInt(byLast ? Term::lastChoice : Term::firstChoice))
                    .toList();
        }

        private float[] roundedSum(List<float[]> rows) {
            HostTensor sum = HostTensor.zeros(step.result.type(), step.inputs.hidden());
            for (int i = 0; i < sum.elements(); i++) {
                float total = 0;
                for (float[] row : rows) {
                    total += row[i];
                }
                sum.setFloat(i, total);
            }
            return sum.floats();
        }
    }

    @OnTargets
    void summedGradientsHaveEveryRanksColumn(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (StepKind<? extends HandleStep> kind : StepKind.withHandles(target)) {
                List<? extends HandleStep> steps = testGroup.prepare(kind, inputs, DispatchOptions.defaults());
                steps.forEach(step -> step.combineOptions = UNWEIGHTED
                        .withSummedWeightGradients(true)
                        .withWeightGradients(step.group.allocate(DataType.FP32, step.weights.shape()))
                        .withRowWeightGradients(step.group.allocate(DataType.FP32, step.maxRows(), TOP_K)));
                testGroup.dispatch(steps);
                testGroup.runOnEach(steps, step -> {
                    HostTensor given = HostTensor.zeros(DataType.FP32, step.maxRows(), TOP_K);
                    for (int i = 0; i < step.hostBatch.routing().rowCount() * TOP_K; i++) {
                        long token = step.hostBatch.routing().sourceTokens().getLong(i / TOP_K);
                        given.setFloat(i, gradient(step.rank(), (int) token, i % TOP_K));
                    }
                    step.lane.copy(given.view(), step.combineOptions.rowWeightGradients());
                });
                testGroup.combine(steps);
                testGroup.runOnEach(steps, SumOrderTest::checkSummedGradients);
            }
        }
    }

    private static void checkSummedGradients(RankStep step) {
        HostTensor ids = step.part().ids();
        float[] expected = new float[ids.elements()];
        for (int i = 0; i < expected.length; i++) {
            int token = i / TOP_K;
            int k = i % TOP_K;
            expected[i] = IntStream.range(0, TOP_K)
                    .map(j -> (int) ids.getLong(token * TOP_K + j))
                    .filter(expert -> expert >= 0)
                    .map(step.inputs.placement()::owner)
                    .distinct()
                    .map(rank -> gradient(rank, token, k))
                    .sum();
        }
        assertThat(HostTensor.download(step.lane, step.combineOptions.weightGradients())
                        .floats())
                .as("the gradients of rank %d", step.rank())
                .containsExactly(expected);
    }

    private static int gradient(int rank, int token, int k) {
        return (rank + 1) * 4096 + token * TOP_K + k;
    }

    @OnTargets
    void optionsThatCannotHoldAreRejectedOnEveryRank(Target target) {
        Inputs.Stored inputs = builder(target).build();
        CombineOptions byLast = UNWEIGHTED.withSumOrder(SumOrder.LAST_CHOICE);
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            reject(testGroup, inputs, step -> byLast)
                    .hasCode(EpException.Code.OPTIONS_DIFFER)
                    .mentions("LAST_CHOICE");
            reject(testGroup, inputs, step -> byLast.withBias(step.result)).mentions("the result itself");
            reject(testGroup, inputs, step -> UNWEIGHTED.withSecondBias(step.weights))
                    .mentions("a second bias");
            reject(
                            testGroup,
                            inputs,
                            step -> UNWEIGHTED.withWeightGradients(step.weights).withSummedWeightGradients(true))
                    .mentions("layout TOKEN");
            testGroup.roundTrip(inputs, BY_EXPERT);
        }
    }

    private static Rejection reject(
            TestGroup testGroup, Inputs.Stored inputs, Function<RankStep, CombineOptions> onRank1) {
        List<RankStep> steps = testGroup.prepare(inputs, BY_EXPERT);
        steps.forEach(step -> step.combineOptions = step.rank() == 1 ? onRank1.apply(step) : UNWEIGHTED);
        return Rejection.ofCombine(testGroup, testGroup.dispatch(steps)).blames(1);
    }
}
