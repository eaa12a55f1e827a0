package io.ep4j.internal.contract;

import io.ep4j.DataType;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.cli.tensor.SmallFloat;

/** The casts to MXFP8 and NVFP4, written from their definitions in docs/formats.md. */
final class MicroscalingReference {
    static final int MXFP8_BLOCK = 32;
    static final int NVFP4_BLOCK = 16;

    private static final float[] E2M1_VALUES = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
    private static final int E2M1_SIGN = 8;
    private static final int UE8M0_BIAS = 127;
    private static final int UE8M0_NAN = 255;

    /**
     * Rows in some format.
     *
     * @param scales UINT8, or null if the format has no scales
     */
    record ScaledRows(HostTensor rows, HostTensor scales) {}

    private MicroscalingReference() {}

    static ScaledRows castToMxfp8(HostTensor tokens) {
        float[] x = tokens.floats();
        HostTensor rows = HostTensor.zeros(DataType.FP8_E4M3, tokens.shape());
        HostTensor scales = HostTensor.zeros(DataType.UINT8, tokens.size(0), tokens.size(1) / MXFP8_BLOCK);
        for (int block = 0; block < scales.elements(); block++) {
            int first = block * MXFP8_BLOCK;
            float amax = amax(x, first, MXFP8_BLOCK);
            boolean finite = Float.isFinite(amax);
            int exponent = -UE8M0_BIAS;
            while (finite && Math.scalb(448.0, exponent) < amax) {
                exponent++;
            }
            scales.setLong(block, finite ? exponent + UE8M0_BIAS : UE8M0_NAN);
            for (int i = first; i < first + MXFP8_BLOCK; i++) {
                rows.setFloat(i, finite ? Math.scalb(x[i], -exponent) : Float.NaN);
            }
        }
        return new ScaledRows(rows, scales);
    }

    static ScaledRows castToNvfp4(HostTensor tokens, float globalScale) {
        float[] x = tokens.floats();
        HostTensor rows = HostTensor.zeros(DataType.UINT8, tokens.size(0), tokens.size(1) / 2);
        HostTensor scales = HostTensor.zeros(DataType.UINT8, tokens.size(0), tokens.size(1) / NVFP4_BLOCK);
        for (int block = 0; block < scales.elements(); block++) {
            int first = block * NVFP4_BLOCK;
            float amax = amax(x, first, NVFP4_BLOCK);
            if (!Float.isFinite(amax) || !Float.isFinite(globalScale) || globalScale <= 0) {
                scales.setLong(block, SmallFloat.E4M3.encode(Float.NaN));
                continue;
            }
            int code = SmallFloat.E4M3.encode(globalScale * (amax * (1f / 6)));
            scales.setLong(block, code);
            float scale = SmallFloat.E4M3.decode(code);
            float multiplier = scale == 0 ? 0 : Math.min(1 / (scale * (1 / globalScale)), Float.MAX_VALUE);
            for (int i = first; i < first + NVFP4_BLOCK; i += 2) {
                rows.setLong(i / 2, toE2m1(x[i] * multiplier) + 16L * toE2m1(x[i + 1] * multiplier));
            }
        }
        return new ScaledRows(rows, scales);
    }

    /** Returns the largest magnitude, or NaN if there is a NaN. */
    private static float amax(float[] x, int first, int count) {
        float amax = 0;
        for (int i = first; i < first + count; i++) {
            amax = Math.max(amax, Math.abs(x[i]));
        }
        return amax;
    }

    /** Returns the code of the nearest value. A tie goes to the even code. */
    private static int toE2m1(float value) {
        int code = 0;
        while (code + 1 < E2M1_VALUES.length) {
            float tie = (E2M1_VALUES[code] + E2M1_VALUES[code + 1]) / 2;
            if (Math.abs(value) < tie || (Math.abs(value) == tie && code % 2 == 0)) {
                break;
            }
            code++;
        }
        return Float.floatToRawIntBits(value) < 0 ? code + E2M1_SIGN : code;
    }
}
