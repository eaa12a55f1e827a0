package io.ep4j.internal.contract.training;

import io.ep4j.internal.contract.training.FiniteDifferenceReference.Sample;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.DoubleSupplier;

/**
 * Three MoE layers of different shapes on one residual stream. A layer reads the stream's first {@code hidden} elements,
 * and adds its output to those elements.
 *
 * <p>This class is also the reference. It computes gradients in one thread by finite differences, so it shares no
 * backward code with {@link ModelTrainer}.
 */
final class StackedModel {
    /** The width of the residual stream, which is the largest hidden size. */
    static final int WIDTH = 5;

    /** No layer has the largest value of all three dimensions, so none has the shape of the group's spec. */
    final List<MoeLayerModel> layers;

    private final int ranks;

    /**
     * The tokens of one micro-batch.
     *
     * @param byRank each rank's tokens
     * @param collapsed whether the routers may choose only the experts that rank 0 holds at the start
     */
    record MicroBatch(List<List<Sample>> byRank, boolean collapsed) {}

    StackedModel(int ranks, long seed) {
        this.ranks = ranks;
        layers = List.of(
                new MoeLayerModel(9, 2, 3, seed),
                new MoeLayerModel(6, 3, 4, seed + 1),
                new MoeLayerModel(3, 1, WIDTH, seed + 2));
    }

    /** Returns the experts of a layer that a token goes to, given the token's stream at that layer. */
    int[] choose(MoeLayerModel layer, double[] stream, boolean collapsed) {
        return layer.choose(stream, collapsed ? (layer.experts + ranks - 1) / ranks : layer.experts);
    }

    /** Adds a layer's output, or a gradient of its input, to the start of a stream. */
    static void addToStart(double[] stream, double[] values) {
        for (int i = 0; i < values.length; i++) {
            stream[i] += values[i];
        }
    }

    /**
     * Returns a token's loss as a function of the current parameters and of the token. The choice of experts is held
     * fixed, because the choice has no gradient.
     */
    private DoubleSupplier lossOf(Sample sample, boolean collapsed) {
        List<int[]> chosen = new ArrayList<>();
        double[] first = sample.x().clone();
        for (MoeLayerModel layer : layers) {
            int[] experts = choose(layer, first, collapsed);
            chosen.add(experts);
            addToStart(first, layer.output(first, experts));
        }
        return () -> {
            double[] stream = sample.x().clone();
            for (int i = 0; i < layers.size(); i++) {
                addToStart(stream, layers.get(i).output(stream, chosen.get(i)));
            }
            MoeLayerModel.addTo(stream, -1, sample.target());
            return MoeLayerModel.dot(stream, stream) / 2;
        };
    }

    /** Returns the sum of all tokens' losses, as a function of the current parameters. */
    DoubleSupplier lossOf(List<MicroBatch> batches) {
        DoubleSupplier[] losses = batches.stream()
                .flatMap(batch ->
                        batch.byRank().stream().flatMap(List::stream).map(sample -> lossOf(sample, batch.collapsed())))
                .toArray(DoubleSupplier[]::new);
        return () ->
                Arrays.stream(losses).mapToDouble(DoubleSupplier::getAsDouble).sum();
    }

    /** Returns the gradients of each layer's parameters. */
    List<double[]> parameterGradients(List<MicroBatch> batches) {
        DoubleSupplier loss = lossOf(batches);
        return layers.stream()
                .map(layer -> FiniteDifferenceReference.finiteDifferences(layer.parameters, loss))
                .toList();
    }

    double[] tokenGradients(Sample sample, boolean collapsed) {
        return FiniteDifferenceReference.finiteDifferences(sample.x(), lossOf(sample, collapsed));
    }

    /** Takes a step of gradient descent. */
    void descend(double rate, List<double[]> gradients) {
        for (int i = 0; i < layers.size(); i++) {
            MoeLayerModel.addTo(layers.get(i).parameters, -rate, gradients.get(i));
        }
    }
}
