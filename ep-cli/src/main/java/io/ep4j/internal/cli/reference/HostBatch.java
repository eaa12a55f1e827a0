package io.ep4j.internal.cli.reference;

import io.ep4j.DataType;
import io.ep4j.Layout;
import io.ep4j.internal.cli.tensor.HostTensor;
import org.jspecify.annotations.Nullable;

/**
 * A copy of a batch in host memory.
 *
 * @param rows the rows in use; in layout {@code MASKED}, all rows
 * @param scales the scales of those rows in row-major order, if the rows are FP8
 */
public record HostBatch(
        Layout layout,
        HostRouting routing,
        HostTensor rows,
        @Nullable HostTensor scales) {

    public HostRow row(int index) {
        return HostRow.of(rows, scales, index);
    }

    /** Returns the local expert of a row in layout {@code EXPERT} or {@code MASKED}, or -1 if it holds no token. */
    public int expertOf(int index) {
        if (layout != Layout.MASKED) {
            return (int) routing.requireExpertIds().getLong(index);
        }
        int expert = index / rows.size(1);
        return index % rows.size(1) < routing.expertCounts().getLong(expert) ? expert : -1;
    }

    /**
     * Runs the experts on the host, as a caller does between dispatch and combine. The output of a row that holds no
     * token is NaN, which a correct combine never reads.
     *
     * @param firstExpert the id of the rank's first expert
     * @return outputs in the shape of {@link #rows}
     */
    public HostTensor runExperts(ReferenceExperts experts, int firstExpert, DataType outputType) {
        HostTensor outputs = HostTensor.zeros(outputType, rows.shape());
        outputs.fill((byte) -1);
        for (int index = 0; index < rows.rows(); index++) {
            if (layout == Layout.TOKEN) {
                outputs.row(index).setFloats(weightedSum(experts, firstExpert, index));
            } else if (expertOf(index) >= 0) {
                float[] token = row(index).floats();
                outputs.row(index).setFloats(experts.apply(firstExpert + expertOf(index), token));
            }
        }
        return outputs;
    }

    private float[] weightedSum(ReferenceExperts experts, int firstExpert, int index) {
        HostTensor ids = routing.requireExpertIds().row(index);
        HostTensor weights = routing.weights().row(index);
        float[] x = row(index).floats();
        float[] sum = new float[x.length];
        for (int choice = 0; choice < ids.elements(); choice++) {
            if (ids.getLong(choice) >= 0) {
                float[] y = experts.apply(firstExpert + (int) ids.getLong(choice), x);
                float weight = weights.getFloat(choice);
                for (int i = 0; i < sum.length; i++) {
                    sum[i] += weight * y[i];
                }
            }
        }
        return sum;
    }
}
