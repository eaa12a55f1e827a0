package io.ep4j.internal.contract.training;

import java.util.Arrays;
import java.util.List;
import java.util.function.DoubleSupplier;
import java.util.stream.IntStream;

/** Trains the layer on all ranks' tokens in one thread. Its gradients are finite differences, so it has no backward pass. */
final class Reference {
    private static final double NUDGE = 1e-5;

    final Model model;
    private final List<Sample> samples;

    /** A token, and what the layer should make of it. */
    @SuppressWarnings("ArrayRecordComponent") // Samples are never compared.
    record Sample(double[] x, double[] target) {}

    Reference(Model model, List<Sample> samples) {
        this.model = model;
        this.samples = samples;
    }

    double loss() {
        return lossOf(samples).getAsDouble();
    }

    double[] parameterGradients() {
        return slopes(model.parameters, lossOf(samples));
    }

    double[] tokenGradients(Sample sample) {
        return slopes(sample.x(), lossOf(List.of(sample)));
    }

    /** Returns the loss with each token's present choice of experts, which has no gradient, held fixed. */
    private DoubleSupplier lossOf(List<Sample> batch) {
        List<int[]> chosen = batch.stream()
                .map(sample -> Model.top(model.probabilities(sample.x())))
                .toList();
        return () -> IntStream.range(0, batch.size())
                .mapToDouble(i -> model.loss(batch.get(i).x(), batch.get(i).target(), chosen.get(i)))
                .sum();
    }

    private static double[] slopes(double[] values, DoubleSupplier loss) {
        double[] slopes = new double[values.length];
        Arrays.setAll(slopes, i -> {
            double value = values[i];
            values[i] = value + NUDGE;
            double above = loss.getAsDouble();
            values[i] = value - NUDGE;
            double below = loss.getAsDouble();
            values[i] = value;
            return (above - below) / (2 * NUDGE);
        });
        return slopes;
    }
}
