package io.ep4j.internal.cli.reference;

import io.ep4j.DataType;
import io.ep4j.Layout;
import io.ep4j.internal.cli.tensor.HostTensor;
import org.jspecify.annotations.Nullable;

/**
 * A host copy of a batch.
 *
 * @param rows those in use; in layout {@code MASKED}, all
 * @param scales the same rows' scales, row-major, if they are FP8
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
     * Does a caller's part between dispatch and combine, on the host. Rows that hold no token get NaN, which a right
     * combine never reads.
     *
     * @param firstExpert the id of the rank's first expert
     * @return outputs in the shape of {@link #rows}
     */
    public HostTensor runExperts(ReferenceExperts referenceExperts, int firstExpert, DataType outputType) {
        HostTensor outputs = HostTensor.zeros(outputType, rows.shape());
        outputs.fill((byte) -1);
        for (int index = 0; index < rows.rows(); index++) {
            if (layout == Layout.TOKEN) {
                outputs.row(index).setFloats(weightedSum(referenceExperts, firstExpert, index));
            } else if (expertOf(index) >= 0) {
                outputs.row(index)
                        .setFloats(referenceExperts.apply(
                                firstExpert + expertOf(index), row(index).floats()));
            }
        }
        return outputs;
    }

    private float[] weightedSum(ReferenceExperts referenceExperts, int firstExpert, int index) {
        HostTensor ids = routing.requireExpertIds().row(index);
        HostTensor weights = routing.weights().row(index);
        float[] x = row(index).floats();
        float[] sum = new float[x.length];
        for (int slot = 0; slot < ids.elements(); slot++) {
            if (ids.getLong(slot) >= 0) {
                float[] y = referenceExperts.apply(firstExpert + (int) ids.getLong(slot), x);
                float weight = weights.getFloat(slot);
                for (int i = 0; i < sum.length; i++) {
                    sum[i] += weight * y[i];
                }
            }
        }
        return sum;
    }
}
