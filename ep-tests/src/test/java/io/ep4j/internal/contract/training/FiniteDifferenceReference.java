package io.ep4j.internal.contract.training;

import java.util.Arrays;
import java.util.List;
import java.util.function.DoubleSupplier;
import java.util.stream.IntStream;

/** Trains the layer on all ranks' tokens in one thread. Its gradients are finite differences, so it has no backward pass. */
final class FiniteDifferenceReference {
    private static final double DELTA = 1e-5;

    final MoeLayerModel moeLayerModel;
    private final List<Sample> samples;

    /** A token, and what the layer should make of it. */
    @SuppressWarnings("ArrayRecordComponent") // Samples are never compared.
    record Sample(double[] x, double[] target) {}

    FiniteDifferenceReference(MoeLayerModel moeLayerModel, List<Sample> samples) {
        this.moeLayerModel = moeLayerModel;
        this.samples = samples;
    }

    double loss() {
        return lossOf(samples).getAsDouble();
    }

    double[] parameterGradients() {
        return finiteDifferences(moeLayerModel.parameters, lossOf(samples));
    }

    double[] tokenGradients(Sample sample) {
        return finiteDifferences(sample.x(), lossOf(List.of(sample)));
    }

    /** Returns the loss with each token's present choice of experts, which has no gradient, held fixed. */
    private DoubleSupplier lossOf(List<Sample> batch) {
        List<int[]> chosen = batch.stream()
                .map(sample -> MoeLayerModel.top(moeLayerModel.probabilities(sample.x())))
                .toList();
        return () -> IntStream.range(0, batch.size())
                .mapToDouble(
                        i -> moeLayerModel.loss(batch.get(i).x(), batch.get(i).target(), chosen.get(i)))
                .sum();
    }

    private static double[] finiteDifferences(double[] values, DoubleSupplier loss) {
        double[] slopes = new double[values.length];
        Arrays.setAll(slopes, i -> {
            double value = values[i];
            values[i] = value + DELTA;
            double above = loss.getAsDouble();
            values[i] = value - DELTA;
            double below = loss.getAsDouble();
            values[i] = value;
            return (above - below) / (2 * DELTA);
        });
        return slopes;
    }
}
