package io.ep4j.internal.cli.reference;

import io.ep4j.DataType;
import io.ep4j.ScaleFormat;
import io.ep4j.internal.cli.tensor.HostTensor;
import org.jspecify.annotations.Nullable;

/**
 * One token's elements, in host memory.
 *
 * @param scales for an FP8 row, one scale for each scale block. The type is FP32, or INT32 with four UE8M0 scales in
 *     each element.
 */
public record HostRow(HostTensor values, @Nullable HostTensor scales) {
    /** The number of elements in a scale block. */
    public static final int SCALE_BLOCK = 128;

    private static final float FP8_MAX = 448;
    private static final float MIN_AMAX = 1e-4f;
    private static final int UE8M0_BIAS = 127;

    /** Returns one row of a tensor. */
    public static HostRow of(HostTensor rows, @Nullable HostTensor scales, int index) {
        return new HostRow(rows.row(index), scales == null ? null : scales.row(index));
    }

    public int scaleBlocks() {
        return (values.elements() + SCALE_BLOCK - 1) / SCALE_BLOCK;
    }

    /** Returns the scale of a scale block, or 1 if the row has no scales. */
    public float scale(int block) {
        if (scales == null) {
            return 1;
        }
        if (scales.type() == DataType.FP32) {
            return scales.getFloat(block);
        }
        return Math.scalb(1f, Byte.toUnsignedInt(scales.bytes().get(block)) - UE8M0_BIAS);
    }

    /** Returns the values that an expert sees: widened, and multiplied by their scales. */
    public float[] floats() {
        float[] floats = values.floats();
        for (int block = 0; scales != null && block < scaleBlocks(); block++) {
            float scale = scale(block);
            for (int i = block * SCALE_BLOCK; i < endOf(block); i++) {
                floats[i] *= scale;
            }
        }
        return floats;
    }

    /** Returns whether a scale block holds a NaN or an infinity, in which case its cast to FP8 is unspecified. */
    boolean hasNonFinite(int block) {
        for (int i = block * SCALE_BLOCK; i < endOf(block); i++) {
            if (!Float.isFinite(values.getFloat(i))) {
                return true;
            }
        }
        return false;
    }

    /** Returns this row cast to FP8. A scale block with a NaN or an infinity becomes all NaN. */
    public HostRow castToFp8(ScaleFormat format) {
        float[] x = values.floats();
        HostTensor cast = HostTensor.zeros(DataType.FP8_E4M3, x.length);
        HostTensor castScales = format == ScaleFormat.PACKED_UE8M0
                ? HostTensor.zeros(DataType.INT32, (scaleBlocks() + 3) / 4)
                : HostTensor.zeros(DataType.FP32, scaleBlocks());
        for (int block = 0; block < scaleBlocks(); block++) {
            float amax = MIN_AMAX;
            for (int i = block * SCALE_BLOCK; i < endOf(block); i++) {
                amax = Math.max(amax, Math.abs(x[i]));
            }
            float scale = amax / FP8_MAX;
            float factor = FP8_MAX / amax;
            if (format != ScaleFormat.FP32) {
                float below = Math.scalb(1f, Math.getExponent(scale));
                scale = below < scale ? 2 * below : below;
                factor = 1 / scale;
            }
            for (int i = block * SCALE_BLOCK; i < endOf(block); i++) {
                cast.setFloat(i, Float.isFinite(amax) ? x[i] * factor : Float.NaN);
            }
            if (format == ScaleFormat.PACKED_UE8M0) {
                castScales.bytes().put(block, (byte) (Math.getExponent(scale) + UE8M0_BIAS));
            } else {
                castScales.setFloat(block, scale);
            }
        }
        return new HostRow(cast, castScales);
    }

    /** Returns the index after the last element of a scale block. */
    int endOf(int block) {
        return Math.min((block + 1) * SCALE_BLOCK, values.elements());
    }
}
