package io.ep4j.internal.contract.training;

import java.util.Arrays;
import java.util.Comparator;
import java.util.Random;
import java.util.stream.IntStream;

/**
 * A layer's parameters and its mathematics for one token, in FP64: {@code y = shared(x) + Σ p[e] expert[e](x)} over the
 * top experts of {@code p = softmax(router · x)}. An expert is gated: {@code tanh(gate · x) × (up · x)}.
 */
final class MoeLayerModel {
    final int experts;
    final int topK;
    final int hidden;

    /** The id of the shared expert, which every token uses. */
    final int shared;

    /** All parameters: the router's matrix, then each expert's gate and up matrices, all row-major. */
    final double[] parameters;

    MoeLayerModel(int experts, int topK, int hidden, long seed) {
        this.experts = experts;
        this.topK = topK;
        this.hidden = hidden;
        shared = experts;
        parameters = new Random(seed).doubles(startOf(shared + 1), -0.7, 0.7).toArray();
    }

    int startOf(int expert) {
        return experts * hidden + expert * 2 * hidden * hidden;
    }

    double[] probabilities(double[] x) {
        double[] powers = Arrays.stream(multiply(0, experts, x)).map(Math::exp).toArray();
        double sum = Arrays.stream(powers).sum();
        return Arrays.stream(powers).map(power -> power / sum).toArray();
    }

    /** Returns a token's experts. */
    int[] choose(double[] x) {
        return choose(x, experts);
    }

    /** Returns a token's experts if only the first few may be chosen. There may then be fewer than top-k. */
    int[] choose(double[] x, int eligibleExperts) {
        double[] probabilities = probabilities(x);
        return IntStream.range(0, eligibleExperts)
                .boxed()
                .sorted(Comparator.comparingDouble(expert -> -probabilities[expert]))
                .limit(topK)
                .mapToInt(expert -> expert)
                .toArray();
    }

    double[] expert(int expert, double[] x) {
        double[] both = multiply(startOf(expert), 2 * hidden, x);
        return IntStream.range(0, hidden)
                .mapToDouble(i -> Math.tanh(both[i]) * both[hidden + i])
                .toArray();
    }

    /** Returns the layer's output for one token, computed without ep4j. */
    double[] output(double[] x, int[] chosen) {
        double[] probabilities = probabilities(x);
        double[] y = expert(shared, x);
        for (int expert : chosen) {
            addTo(y, probabilities[expert], expert(expert, x));
        }
        return y;
    }

    /** Returns the layer's squared error for one token. */
    double loss(double[] x, double[] target, int[] chosen) {
        double[] error = output(x, chosen);
        addTo(error, -1, target);
        return dot(error, error) / 2;
    }

    /**
     * Runs one expert's backward pass. Adds its parameters' gradients to {@code gradients}, and returns the gradient of
     * its input.
     */
    double[] expertBackward(int expert, double[] x, double[] dy, double[] gradients) {
        double[] both = multiply(startOf(expert), 2 * hidden, x);
        double[] dBoth = new double[2 * hidden];
        for (int i = 0; i < hidden; i++) {
            double gate = Math.tanh(both[i]);
            dBoth[i] = dy[i] * both[hidden + i] * (1 - gate * gate);
            dBoth[hidden + i] = dy[i] * gate;
        }
        return multiplyBackward(startOf(expert), x, dBoth, gradients);
    }

    /** Does {@link #expertBackward} for the router, given the gradient of each chosen expert's weight. */
    double[] routerBackward(double[] x, int[] chosen, double[] weightGradients, double[] gradients) {
        double[] dp = new double[experts];
        for (int choice = 0; choice < chosen.length; choice++) {
            dp[chosen[choice]] = weightGradients[choice];
        }
        double[] p = probabilities(x);
        double mean = dot(p, dp);
        double[] dLogits = IntStream.range(0, experts)
                .mapToDouble(e -> p[e] * (dp[e] - mean))
                .toArray();
        return multiplyBackward(0, x, dLogits, gradients);
    }

    static void addTo(double[] sum, double factor, double[] term) {
        Arrays.setAll(sum, i -> sum[i] + factor * term[i]);
    }

    static double dot(double[] a, double[] b) {
        return IntStream.range(0, a.length).mapToDouble(i -> a[i] * b[i]).sum();
    }

    private double[] multiply(int start, int rows, double[] x) {
        double[] product = new double[rows];
        for (int i = 0; i < rows * hidden; i++) {
            product[i / hidden] += parameters[start + i] * x[i % hidden];
        }
        return product;
    }

    private double[] multiplyBackward(int start, double[] x, double[] dProduct, double[] gradients) {
        double[] dx = new double[hidden];
        for (int i = 0; i < dProduct.length * hidden; i++) {
            gradients[start + i] += dProduct[i / hidden] * x[i % hidden];
            dx[i % hidden] += dProduct[i / hidden] * parameters[start + i];
        }
        return dx;
    }
}
