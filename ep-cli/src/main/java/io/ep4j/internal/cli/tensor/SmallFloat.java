package io.ep4j.internal.cli.tensor;

/**
 * The floating-point formats narrower than FP32. The conversions follow the formats' definitions, so that they are
 * independent of the kernels' bit manipulation.
 */
public enum SmallFloat {
    BF16(8, 7, 0x7f7f),
    FP16(5, 10, 0x7bff),
    /** E4M3 has no infinity, so a larger value becomes 448. */
    E4M3(4, 3, 0x7e);

    private final int fractionBits;
    private final int signBit;
    private final int minExponent;
    private final int largestCode;

    SmallFloat(int exponentBits, int fractionBits, int largestCode) {
        this.fractionBits = fractionBits;
        this.signBit = 1 << (exponentBits + fractionBits);
        this.minExponent = 2 - (1 << (exponentBits - 1));
        this.largestCode = largestCode;
    }

    /** Returns the bits of the nearest value, ties to even. */
    public int encode(float value) {
        if (Float.isNaN(value)) {
            return signBit - 1;
        }
        int sign = Float.floatToRawIntBits(value) < 0 ? signBit : 0;
        int exponent = Math.max(Math.getExponent(value), minExponent);
        // Codes increase with the values, so a significand that rounds up to 2 carries into the exponent by itself.
        double ulps = Math.rint(Math.abs(value) * powerOfTwo(fractionBits - exponent));
        double code = ulps + ((exponent - minExponent) << fractionBits);
        return sign | (int) Math.min(code, this == E4M3 ? largestCode : largestCode + 1);
    }

    public float decode(int bits) {
        int code = bits & (signBit - 1);
        float magnitude;
        if (code > largestCode) {
            magnitude = this != E4M3 && code == largestCode + 1 ? Float.POSITIVE_INFINITY : Float.NaN;
        } else {
            int binade = Math.max((code >> fractionBits) - 1, 0);
            int ulps = code - (binade << fractionBits);
            magnitude = (float) (ulps * powerOfTwo(binade + minExponent - fractionBits));
        }
        return (bits & signBit) == 0 ? magnitude : -magnitude;
    }

    private static double powerOfTwo(int exponent) {
        return Double.longBitsToDouble((exponent + 1023L) << 52);
    }
}
