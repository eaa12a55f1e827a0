package io.ep4j.internal.contract.training;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertLayer;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.PlacementReference;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.internal.contract.training.FiniteDifferenceReference.Sample;
import io.ep4j.internal.contract.training.StackedModel.MicroBatch;
import io.ep4j.topology.DataPath;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.IntUnaryOperator;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * Trains three layers of different shapes in one group, with four micro-batches in flight and with recomputation in the
 * middle of the backward pass. Two micro-batches have ten times {@code maxTokens} on a rank, and one of those sends all
 * its tokens to rank 0. The gradients must match those of one thread without ep4j, at every training step.
 */
class ModelTrainingTest {
    private static final int MAX_TOKENS = 3;
    private static final int SPARE_SLOTS = 3;
    private static final int COLLAPSED_BATCH = 2;
    private static final int STEPS = 3;
    private static final double RATE = 0.005;
    private static final double TOLERANCE = 1e-4;

    private static final DispatchOptions BY_TOKEN = DispatchOptions.defaults();
    private static final DispatchOptions BY_EXPERT =
            BY_TOKEN.withLayout(Layout.EXPERT).withExpertAlignment(4);

    /** The reference's steps for each number of ranks. */
    private static final Map<Integer, List<ExpectedStep>> EXPECTED = new ConcurrentHashMap<>();

    /**
     * The reference's state at the start of a step.
     *
     * @param tokenGradients by micro-batch, rank and token
     */
    private record ExpectedStep(
            double loss, List<double[]> parameterGradients, List<List<List<double[]>>> tokenGradients) {}

    /** Each device runs this in one island, and on at least one target with several hosts. */
    @OnTargets(paths = {DataPath.FULL, DataPath.PROXY})
    void gradientsMatchASingleProcessAtEveryStep(Target target) {
        int ranks = target.ranksOr(4);
        List<ExpectedStep> expected = EXPECTED.computeIfAbsent(ranks, ModelTrainingTest::trainReference);
        assertThat(expected.get(STEPS - 1).loss())
                .isLessThan(0.95 * expected.get(0).loss());
        var spec = GroupSpec.builder()
                .experts(9)
                .topK(3)
                .hidden(StackedModel.WIDTH)
                .spareSlots(SPARE_SLOTS)
                .maxTokens(MAX_TOKENS)
                .maxReceivedRows(4L * ranks)
                .rowTypes(DataType.FP32)
                .maxExpertAlignment(4)
                .lanes(ModelTrainer.LANES);
        for (List<DispatchOptions> options : List.of(List.of(BY_TOKEN, BY_EXPERT), List.of(BY_EXPERT, BY_TOKEN))) {
            try (TestGroup testGroup = TestGroup.open(target, spec, ranks)) {
                train(testGroup, options, expected);
            }
        }
    }

    private static void train(TestGroup testGroup, List<DispatchOptions> options, List<ExpectedStep> expected) {
        int ranks = testGroup.ranks().size();
        List<ModelTrainer> trainers = testGroup.map(
                rank -> new ModelTrainer(rank, new StackedModel(ranks, Targets.seed()), microBatches(ranks), options));
        for (int step = 0; step < STEPS; step++) {
            boolean moved = step == STEPS - 1;
            if (moved) {
                moveExperts(testGroup, trainers);
            }
            testGroup.run(rank -> trainers.get(rank.rank()).computeGradients());
            ExpectedStep expectedStep = expected.get(step);
            String when = " at step " + step + ", starting in layout "
                    + options.get(0).layout();
            testGroup.run(rank -> {
                ModelTrainer trainer = trainers.get(rank.rank());
                checkGradients(trainer, rank.rank(), expectedStep, when);
                for (int layer = 0; !moved && layer < trainer.passes.length; layer++) {
                    assertThat(trainer.passes[layer][COLLAPSED_BATCH].rowCount)
                            .as("the rows that the collapsed micro-batch brought to rank %d", rank.rank())
                            .matches(rows -> rank.rank() == 0 ? rows > 10 * MAX_TOKENS : rows == 0);
                }
                trainer.model.descend(RATE, trainer.gradients);
            });
        }
    }

    /** Gives each layer another placement. A replicated expert's gradient is then the sum of its replicas'. */
    private static void moveExperts(TestGroup testGroup, List<ModelTrainer> trainers) {
        List<ExpertLayer> own = trainers.get(testGroup.firstLocalRank()).layers;
        for (int i = 0; i < own.size(); i++) {
            int layer = i;
            PlacementReference.random(testGroup, own.get(layer).spec(), SPARE_SLOTS, layer)
                    .install(
                            testGroup,
                            testGroup.map(
                                    rank -> trainers.get(rank.rank()).layers.get(layer)));
        }
    }

    private static void checkGradients(ModelTrainer trainer, int rank, ExpectedStep expected, String when) {
        for (int batch = 0; batch < trainer.streams.length; batch++) {
            List<double[]> tokens = expected.tokenGradients().get(batch).get(rank);
            for (int token = 0; token < tokens.size(); token++) {
                assertThat(trainer.streams[batch][token])
                        .as("the gradients of rank %d's token %d in micro-batch %d%s", rank, token, batch, when)
                        .containsExactly(tokens.get(token), within(TOLERANCE));
            }
        }
        for (int layer = 0; layer < trainer.passes.length; layer++) {
            assertThat(trainer.gradients.get(layer))
                    .as("the gradients of layer %d's router and experts%s", layer, when)
                    .containsExactly(expected.parameterGradients().get(layer), within(TOLERANCE));
        }
    }

    private static List<MicroBatch> microBatches(int ranks) {
        Random random = new Random(Targets.seed() + 7);
        return List.of(
                microBatch(random, ranks, rank -> MAX_TOKENS, false),
                microBatch(random, ranks, rank -> rank == 0 ? 10 * MAX_TOKENS : rank % 3, false),
                microBatch(random, ranks, rank -> rank == ranks - 1 ? 10 * MAX_TOKENS + 1 : MAX_TOKENS, true),
                microBatch(random, ranks, rank -> rank % 2 * (MAX_TOKENS + 1), false));
    }

    private static MicroBatch microBatch(Random random, int ranks, IntUnaryOperator tokensOfRank, boolean collapsed) {
        return new MicroBatch(
                IntStream.range(0, ranks)
                        .mapToObj(rank -> Stream.generate(() -> new Sample(
                                        random.doubles(StackedModel.WIDTH, -1, 1)
                                                .toArray(),
                                        random.doubles(StackedModel.WIDTH, -1, 1)
                                                .toArray()))
                                .limit(tokensOfRank.applyAsInt(rank))
                                .toList())
                        .toList(),
                collapsed);
    }

    private static List<ExpectedStep> trainReference(int ranks) {
        StackedModel model = new StackedModel(ranks, Targets.seed());
        List<MicroBatch> batches = microBatches(ranks);
        List<ExpectedStep> steps = new ArrayList<>();
        for (int step = 0; step < STEPS; step++) {
            List<double[]> gradients = model.parameterGradients(batches);
            for (int layer = 0; layer < gradients.size(); layer++) {
                assertThat(Arrays.stream(
                                        gradients.get(layer),
                                        0,
                                        model.layers.get(layer).startOf(0))
                                .map(Math::abs)
                                .max()
                                .orElseThrow())
                        .as("a router's largest gradient, which must be large enough that a missing gradient fails")
                        .isGreaterThan(100 * TOLERANCE);
            }
            steps.add(new ExpectedStep(
                    model.lossOf(batches).getAsDouble(),
                    gradients,
                    batches.stream().map(batch -> tokenGradients(model, batch)).toList()));
            model.descend(RATE, gradients);
        }
        return steps;
    }

    private static List<List<double[]>> tokenGradients(StackedModel model, MicroBatch batch) {
        return batch.byRank().stream()
                .map(samples -> samples.stream()
                        .map(sample -> model.tokenGradients(sample, batch.collapsed()))
                        .toList())
                .toList();
    }
}
