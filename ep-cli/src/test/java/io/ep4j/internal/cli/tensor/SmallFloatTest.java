package io.ep4j.internal.cli.tensor;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class SmallFloatTest {
    @ParameterizedTest
    @CsvSource({
        "E4M3, 0x7e, 448",
        "E4M3, 0x38, 1",
        "E4M3, 0x01, 0.001953125",
        "E4M3, 0x08, 0.015625",
        "E4M3, 0xc4, -3",
        "FP16, 0x7bff, 65504",
        "FP16, 0x3c00, 1",
        "FP16, 0x0001, 5.9604645E-8",
        "FP16, 0xfc00, -Infinity",
        "BF16, 0x3f80, 1",
        "BF16, 0xc049, -3.140625",
        "BF16, 0x7f80, Infinity",
        "BF16, 0x8000, -0.0"
    })
    void knownValues(SmallFloat format, int bits, float value) {
        assertThat(Float.floatToIntBits(format.decode(bits))).isEqualTo(Float.floatToIntBits(value));
        assertThat(format.encode(value)).isEqualTo(bits);
    }

    @Test
    void bf16IsTheUpperHalfOfAFloat() {
        for (int bits = 0; bits < 1 << 16; bits++) {
            assertThat(Float.compare(SmallFloat.BF16.decode(bits), Float.intBitsToFloat(bits << 16)))
                    .isZero();
        }
    }

    @ParameterizedTest
    @CsvSource({"E4M3, 0x7e", "FP16, 0x7bff", "BF16, 0x7f7f"})
    void everyTieGoesToTheEvenCode(SmallFloat format, int largest) {
        for (int code = 0; code < largest; code++) {
            float tie = (float) (((double) format.decode(code) + format.decode(code + 1)) / 2);
            assertThat(new int[] {format.encode(Math.nextDown(tie)), format.encode(tie), format.encode(Math.nextUp(tie))
                    })
                    .containsExactly(code, code + (code & 1), code + 1);
        }
    }

    @Test
    void whatIsTooLargeSaturatesInFp8AndOverflowsElsewhere() {
        assertThat(SmallFloat.E4M3.encode(1e9f)).isEqualTo(0x7e);
        assertThat(SmallFloat.FP16.encode(65520)).isEqualTo(0x7c00);
        assertThat(SmallFloat.BF16.encode(Float.MAX_VALUE)).isEqualTo(0x7f80);
        for (SmallFloat format : SmallFloat.values()) {
            assertThat(format.decode(format.encode(Float.NaN))).isNaN();
        }
    }
}
