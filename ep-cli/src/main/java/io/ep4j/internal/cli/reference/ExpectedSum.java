package io.ep4j.internal.cli.reference;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.HashSet;
import java.util.Set;

/**
 * The result that combine must give for one token. The library may round partial sums to the output type, so the
 * allowed error is a fraction of the sum of the terms' magnitudes. A sum in which terms cancel is no more exact than
 * those terms.
 */
public final class ExpectedSum {
    /** An expert's output, its rank's sum, its island's sum and the result are each rounded to the output type. */
    private static final int ROUNDINGS = 4;

    private final double[] sum;
    private final double[] magnitude;
    private int terms;

    public ExpectedSum(int hidden) {
        sum = new double[hidden];
        magnitude = new double[hidden];
    }

    /**
     * Checks a rank's whole result for a layer.
     *
     * @param weighted false if each of a token's distinct experts counts once, whatever its weight
     */
    public static void checkLayer(
            Inputs inputs,
            int rank,
            DispatchOptions options,
            ReferenceExperts experts,
            boolean weighted,
            HostTensor result) {
        for (int token = 0; token < inputs.tokens(rank); token++) {
            float[] x = inputs.delivered(rank, token, options).floats();
            HostTensor ids = inputs.ids(rank).row(token);
            HostTensor weights = inputs.weights(rank).row(token);
            ExpectedSum expected = new ExpectedSum(x.length);
            Set<Integer> seen = new HashSet<>();
            for (int choice = 0; choice < inputs.topK(); choice++) {
                int expert = (int) ids.getLong(choice);
                if (expert >= 0 && (seen.add(expert) || weighted)) {
                    expected.add(weighted ? weights.getFloat(choice) : 1, experts.apply(expert, x));
                }
            }
            expected.check(rank, token, result.row(token));
        }
    }

    public void add(float weight, float[] output) {
        terms++;
        for (int i = 0; i < sum.length; i++) {
            double term = (double) weight * output[i];
            sum[i] += term;
            magnitude[i] += Math.abs(term);
        }
    }

    /**
     * Throws {@link MismatchException} unless a row of a result equals this sum. With no terms, it must be exactly
     * zero.
     */
    public void check(int rank, int token, HostTensor actual) {
        Precision precision = Precision.of(actual.type());
        double relative = ROUNDINGS * precision.relativeError() + 2.0 * terms * Precision.FP32.relativeError();
        double absolute = ROUNDINGS * precision.smallest() * terms;
        for (int i = 0; i < sum.length; i++) {
            double allowed = relative * magnitude[i] + absolute;
            // Any value is allowed if a term is NaN or infinite, or if a partial sum may overflow.
            boolean undefined = !(magnitude[i] + allowed <= precision.largest());
            float value = actual.getFloat(i);
            if (!undefined && !(Math.abs(value - sum[i]) <= allowed)) {
                throw new MismatchException(
                        rank,
                        "element " + i + " of combined token " + token,
                        value,
                        (float) sum[i] + " ± " + (float) allowed);
            }
        }
    }

    /**
     * A type's largest relative rounding error, the magnitude below which it may round to zero, and its largest value.
     */
    private record Precision(double relativeError, double smallest, double largest) {
        static final Precision BF16 = new Precision(0x1p-8, Float.MIN_NORMAL, 0x1.fep127);
        static final Precision FP16 = new Precision(0x1p-11, 0x1p-24, 65504);
        static final Precision FP32 = new Precision(0x1p-24, Float.MIN_NORMAL, Float.MAX_VALUE);

        static Precision of(DataType type) {
            return switch (type) {
                case BF16 -> BF16;
                case FP16 -> FP16;
                default -> FP32;
            };
        }
    }
}
