package io.ep4j;

/** The type of a tensor's elements. */
public enum DataType {
    BF16(2),
    FP16(2),
    FP32(4),
    /** FP8 E4M3 without infinities, as in PyTorch's {@code float8_e4m3fn}. Rows of it come with scales. */
    FP8_E4M3(1),
    INT32(4),
    INT64(8),
    UINT8(1);

    private final int bytes;

    DataType(int bytes) {
        this.bytes = bytes;
    }

    /** Returns the size of one element. */
    public int bytes() {
        return bytes;
    }

    /** Returns whether this is BF16, FP16 or FP32: a type that can be summed, or cast to FP8. */
    public boolean isWideFloat() {
        return this == BF16 || this == FP16 || this == FP32;
    }
}
