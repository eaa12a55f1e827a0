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
    static final int HIDDEN = 6;
    static final int EXPERTS = 5;
    static final int TOP_K = 2;

    /** The id of the shared expert, which every token uses. */
    static final int SHARED = EXPERTS;

    static final int ROUTER_SIZE = EXPERTS * HIDDEN;
    static final int EXPERT_SIZE = 2 * HIDDEN * HIDDEN;

    /** All parameters: the router's matrix, then each expert's gate and up matrices, all row-major. */
    final double[] parameters;

    MoeLayerModel(long seed) {
        parameters = new Random(seed).doubles(startOf(SHARED + 1), -0.7, 0.7).toArray();
    }

    static int startOf(int expert) {
        return ROUTER_SIZE + expert * EXPERT_SIZE;
    }

    double[] probabilities(double[] x) {
        double[] powers = Arrays.stream(multiply(0, EXPERTS, x)).map(Math::exp).toArray();
        double sum = Arrays.stream(powers).sum();
        return Arrays.stream(powers).map(power -> power / sum).toArray();
    }

    static int[] top(double[] probabilities) {
        return IntStream.range(0, EXPERTS)
                .boxed()
                .sorted(Comparator.comparingDouble(expert -> -probabilities[expert]))
                .limit(TOP_K)
                .mapToInt(expert -> expert)
                .toArray();
    }

    double[] expert(int expert, double[] x) {
        double[] both = multiply(startOf(expert), 2 * HIDDEN, x);
        return IntStream.range(0, HIDDEN)
                .mapToDouble(i -> Math.tanh(both[i]) * both[HIDDEN + i])
                .toArray();
    }

    /** Returns the layer's squared error for one token, computed without ep4j. */
    double loss(double[] x, double[] target, int[] chosen) {
        double[] probabilities = probabilities(x);
        double[] error = expert(SHARED, x);
        for (int expert : chosen) {
            addTo(error, probabilities[expert], expert(expert, x));
        }
        addTo(error, -1, target);
        return dot(error, error) / 2;
    }

    /**
     * Runs one expert's backward pass. Adds its parameters' gradients to {@code gradients}, and returns the gradient of
     * its input.
     */
    double[] expertBackward(int expert, double[] x, double[] dy, double[] gradients) {
        double[] both = multiply(startOf(expert), 2 * HIDDEN, x);
        double[] dBoth = new double[2 * HIDDEN];
        for (int i = 0; i < HIDDEN; i++) {
            double gate = Math.tanh(both[i]);
            dBoth[i] = dy[i] * both[HIDDEN + i] * (1 - gate * gate);
            dBoth[HIDDEN + i] = dy[i] * gate;
        }
        return multiplyBackward(startOf(expert), x, dBoth, gradients);
    }

    /** Does {@link #expertBackward} for the router, given the gradient of each probability. */
    double[] routerBackward(double[] x, double[] dp, double[] gradients) {
        double[] p = probabilities(x);
        double mean = dot(p, dp);
        double[] dLogits = IntStream.range(0, EXPERTS)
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
        for (int i = 0; i < rows * HIDDEN; i++) {
            product[i / HIDDEN] += parameters[start + i] * x[i % HIDDEN];
        }
        return product;
    }

    private double[] multiplyBackward(int start, double[] x, double[] dProduct, double[] gradients) {
        double[] dx = new double[HIDDEN];
        for (int i = 0; i < dProduct.length * HIDDEN; i++) {
            gradients[start + i] += dProduct[i / HIDDEN] * x[i % HIDDEN];
            dx[i % HIDDEN] += dProduct[i / HIDDEN] * parameters[start + i];
        }
        return dx;
    }
}
