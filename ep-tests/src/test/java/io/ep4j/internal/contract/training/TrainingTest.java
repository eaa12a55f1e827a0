package io.ep4j.internal.contract.training;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.PlacementReference;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.internal.contract.training.FiniteDifferenceReference.Sample;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.stream.Stream;

/**
 * Trains the same layer twice: through ep4j, on three ranks or on a job's ranks, and in one thread without ep4j. The
 * gradients must match at every training step.
 */
class TrainingTest {
    private static final int EXPERTS = 5;
    private static final int TOP_K = 2;
    private static final int HIDDEN = 6;
    private static final int TOKENS = 17;
    private static final int STEPS = 6;
    private static final int SPARE_SLOTS = 3;
    private static final double RATE = 0.05;
    private static final double TOLERANCE = 2e-5;

    private static final List<Sample> SAMPLES = samples();
    private static final List<ExpectedStep> EXPECTED = trainReference();

    /** The reference's state at the start of a step. */
    @SuppressWarnings("ArrayRecordComponent") // It is never compared whole.
    private record ExpectedStep(double loss, double[] parameterGradients, List<double[]> tokenGradients) {}

    @OnTargets
    void gradientsMatchASingleProcessAtEveryStep(Target target) {
        assertThat(EXPECTED.get(STEPS - 1).loss())
                .isLessThan(0.8 * EXPECTED.get(0).loss());
        var spec = GroupSpec.builder()
                .experts(EXPERTS)
                .spareSlots(SPARE_SLOTS)
                .topK(TOP_K)
                .hidden(HIDDEN)
                .maxTokens(TOKENS)
                .rowTypes(DataType.FP32)
                .maxExpertAlignment(4)
                .layouts(target.layouts().toArray(Layout[]::new));
        for (Layout layout : target.layouts()) {
            try (TestGroup testGroup = TestGroup.open(target, spec, target.ranksOr(3))) {
                train(
                        testGroup,
                        DispatchOptions.defaults()
                                .withLayout(layout)
                                .withExpertAlignment(layout == Layout.EXPERT ? 4 : 1));
            }
        }
    }

    private static void train(TestGroup testGroup, DispatchOptions options) {
        List<RankTrainer> trainers = testGroup.map(rank -> new RankTrainer(
                rank,
                options,
                newModel(),
                SAMPLES.subList(firstToken(testGroup, rank.rank()), firstToken(testGroup, rank.rank() + 1))));
        for (int step = 0; step < STEPS; step++) {
            if (step == STEPS / 2) {
                // From here on, a replicated expert's gradient is the sum of its replicas'.
                PlacementReference.random(testGroup, SPARE_SLOTS, step).install(testGroup);
            }
            testGroup.run(rank -> trainers.get(rank.rank()).computeGradients());
            ExpectedStep expectedStep = EXPECTED.get(step);
            String when = " at step " + step + " in layout " + options.layout();
            List<String> sums = testGroup.map(rank -> Arrays.toString(trainers.get(rank.rank()).gradients));
            assertThat(sums).as("the ranks' gradients%s", when).containsOnly(sums.get(0));
            testGroup.run(rank -> {
                RankTrainer trainer = trainers.get(rank.rank());
                int token = firstToken(testGroup, rank.rank());
                for (double[] gradients : trainer.tokenGradients) {
                    assertThat(gradients)
                            .as("the gradients of token %d%s", token, when)
                            .containsExactly(expectedStep.tokenGradients().get(token++), within(TOLERANCE));
                }
                assertThat(trainer.gradients)
                        .as("the gradients of the router and the experts%s", when)
                        .containsExactly(expectedStep.parameterGradients(), within(TOLERANCE));
                MoeLayerModel.addTo(trainer.model.parameters, -RATE, trainer.gradients);
                assertThat(token).isEqualTo(firstToken(testGroup, rank.rank() + 1));
            });
        }
    }

    private static MoeLayerModel newModel() {
        return new MoeLayerModel(EXPERTS, TOP_K, HIDDEN, Targets.seed());
    }

    /** Later ranks have more tokens. */
    private static int firstToken(TestGroup testGroup, int rank) {
        int ranks = testGroup.ranks().size();
        return TOKENS * rank * rank / (ranks * ranks);
    }

    private static List<Sample> samples() {
        Random random = new Random(Targets.seed() + 1);
        return Stream.generate(() -> new Sample(
                        random.doubles(HIDDEN, -1, 1).toArray(),
                        random.doubles(HIDDEN, -1, 1).toArray()))
                .limit(TOKENS)
                .toList();
    }

    private static List<ExpectedStep> trainReference() {

        FiniteDifferenceReference reference = new FiniteDifferenceReference(newModel(), SAMPLES);
        List<ExpectedStep> steps = new ArrayList<>();
        for (int step = 0; step < STEPS; step++) {
            double[] gradients = reference.parameterGradients();
            assertThat(Arrays.stream(gradients, 0, reference.model.startOf(0))
                            .map(Math::abs)
                            .max()
                            .orElseThrow())
                    .as("the router's largest gradient, which must be large enough that a missing gradient fails")
                    .isGreaterThan(100 * TOLERANCE);
            steps.add(new ExpectedStep(
                    reference.loss(),
                    gradients,
                    SAMPLES.stream().map(reference::tokenGradients).toList()));
            MoeLayerModel.addTo(reference.model.parameters, -RATE, gradients);
        }
        return steps;
    }
}
