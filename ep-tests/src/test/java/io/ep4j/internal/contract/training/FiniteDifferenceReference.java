package io.ep4j.internal.contract.training;

import java.util.Arrays;
import java.util.List;
import java.util.function.DoubleSupplier;
import java.util.stream.IntStream;

/**
 * Computes the layer's gradients for all ranks' tokens, in one thread. It uses finite differences, so it shares no
 * backward code with {@link RankTrainer}.
 */
final class FiniteDifferenceReference {
    private static final double DELTA = 1e-5;

    final MoeLayerModel model;
    private final List<Sample> samples;

    /** A token, and the output that the layer should learn for it. */
    @SuppressWarnings("ArrayRecordComponent") // Samples are never compared.
    record Sample(double[] x, double[] target) {}

    FiniteDifferenceReference(MoeLayerModel model, List<Sample> samples) {
        this.model = model;
        this.samples = samples;
    }

    double loss() {
        return lossOf(samples).getAsDouble();
    }

    double[] parameterGradients() {
        return finiteDifferences(model.parameters, lossOf(samples));
    }

    double[] tokenGradients(Sample sample) {
        return finiteDifferences(sample.x(), lossOf(List.of(sample)));
    }

    /**
     * Returns the loss as a function of the current parameters and tokens. Each token's choice of experts is held
     * fixed, because the choice has no gradient.
     */
    private DoubleSupplier lossOf(List<Sample> batch) {
        List<int[]> chosen =
                batch.stream().map(sample -> model.choose(sample.x())).toList();
        return () -> IntStream.range(0, batch.size())
                .mapToDouble(i -> model.loss(batch.get(i).x(), batch.get(i).target(), chosen.get(i)))
                .sum();
    }

    static double[] finiteDifferences(double[] values, DoubleSupplier loss) {
        double[] gradients = new double[values.length];
        Arrays.setAll(gradients, i -> {
            double value = values[i];
            values[i] = value + DELTA;
            double above = loss.getAsDouble();
            values[i] = value - DELTA;
            double below = loss.getAsDouble();
            values[i] = value;
            return (above - below) / (2 * DELTA);
        });
        return gradients;
    }
}
