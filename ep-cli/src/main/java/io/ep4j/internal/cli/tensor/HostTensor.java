package io.ep4j.internal.cli.tensor;

import io.ep4j.DataType;
import io.ep4j.ExpertGroup;
import io.ep4j.Lane;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.common.BadInputException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/**
 * A contiguous, row-major tensor of under 2 GiB in host memory, which Java can read and write. Elements are addressed
 * by one flat index. Slices share its memory, and any thread may use it.
 */
public final class HostTensor {
    private final DataType type;
    private final long[] shape;
    private final ByteBuffer data;

    private HostTensor(DataType type, long[] shape, ByteBuffer data) {
        this.type = type;
        this.shape = shape;
        this.data = data.order(ByteOrder.LITTLE_ENDIAN);
    }

    public static HostTensor zeros(DataType type, long... shape) {
        return new HostTensor(type, shape.clone(), ByteBuffer.allocateDirect(requireFits(type, shape)));
    }

    /** Returns the size in bytes of a tensor, or throws {@link BadInputException} if the size is 2 GiB or more. */
    public static int requireFits(DataType type, long... shape) {
        double bytes = Arrays.stream(shape).asDoubleStream().reduce(type.bytes(), (a, b) -> a * b);
        if (bytes > Integer.MAX_VALUE) {
            throw new BadInputException("a tensor of " + type + Arrays.toString(shape)
                    + " takes 2 GiB or more, which ep cannot hold on the host; use a smaller shape");
        }
        return (int) bytes;
    }

    /** Returns an INT64 vector. */
    public static HostTensor ofLongs(long... values) {
        HostTensor vector = zeros(DataType.INT64, values.length);
        vector.bytes().asLongBuffer().put(values);
        return vector;
    }

    /** Returns a text's UTF-8 as a UINT8 vector. */
    public static HostTensor ofText(String text) {
        byte[] encoded = text.getBytes(StandardCharsets.UTF_8);
        HostTensor vector = zeros(DataType.UINT8, encoded.length);
        vector.bytes().put(encoded);
        return vector;
    }

    /** Waits for a lane's work, and then copies a tensor from the lane's device. */
    public static HostTensor download(Lane lane, Tensor source) {
        HostTensor copy = zeros(source.type(), source.shape());
        lane.copy(source, copy.view());
        return copy;
    }

    /** Allocates a copy on a rank's device. See {@link ExpertGroup#allocate} for when that is safe. */
    public Tensor upload(ExpertGroup group) {
        Tensor copy = group.allocate(type, shape);
        group.copy(view(), copy);
        return copy;
    }

    /** Returns a {@link Tensor} that shares this tensor's memory. */
    public Tensor view() {
        return Tensor.ofBuffer(data, type, shape);
    }

    /** Returns a new little-endian view of the bytes. */
    public ByteBuffer bytes() {
        return data.duplicate().order(ByteOrder.LITTLE_ENDIAN);
    }

    /** Decodes the bytes as UTF-8, which reverses {@link #ofText}. */
    public String text() {
        return StandardCharsets.UTF_8.decode(bytes()).toString();
    }

    public DataType type() {
        return type;
    }

    public long[] shape() {
        return shape.clone();
    }

    public int size(int dimension) {
        return Math.toIntExact(shape[dimension]);
    }

    public int elements() {
        return data.capacity() / type.bytes();
    }

    /** Returns the part from {@code from} up to {@code to} of the first dimension. */
    public HostTensor slice(int from, int to) {
        long[] part = shape.clone();
        part[0] = (long) to - from;
        int stride = shape[0] == 0 ? 0 : data.capacity() / size(0);
        return new HostTensor(type, part, data.slice(from * stride, (to - from) * stride));
    }

    /**
     * Returns one row as a vector. A row runs along the last dimension, and {@code index} counts through all the other
     * dimensions.
     */
    public HostTensor row(int index) {
        int width = size(shape.length - 1);
        return new HostTensor(type, new long[] {width}, data.slice(index * width * type.bytes(), width * type.bytes()));
    }

    /** Returns the number of {@link #row}s. */
    public int rows() {
        return (int) Arrays.stream(shape, 0, shape.length - 1).reduce(1, (a, b) -> a * b);
    }

    public float getFloat(int index) {
        return switch (type) {
            case BF16 -> SmallFloat.BF16.decode(data.getShort(2 * index));
            case FP16 -> SmallFloat.FP16.decode(data.getShort(2 * index));
            case FP8_E4M3 -> SmallFloat.E4M3.decode(data.get(index));
            case FP32 -> data.getFloat(4 * index);
            case INT32, INT64, UINT8 -> throw new IllegalStateException(this + " holds no floats");
        };
    }

    /** Stores the nearest value of this type. */
    public void setFloat(int index, float value) {
        switch (type) {
            case BF16 -> data.putShort(2 * index, (short) SmallFloat.BF16.encode(value));
            case FP16 -> data.putShort(2 * index, (short) SmallFloat.FP16.encode(value));
            case FP8_E4M3 -> data.put(index, (byte) SmallFloat.E4M3.encode(value));
            case FP32 -> data.putFloat(4 * index, value);
            case INT32, INT64, UINT8 -> throw new IllegalStateException(this + " holds no floats");
        }
    }

    public long getLong(int index) {
        return switch (type) {
            case INT32 -> data.getInt(4 * index);
            case INT64 -> data.getLong(8 * index);
            case UINT8 -> Byte.toUnsignedInt(data.get(index));
            case BF16, FP16, FP32, FP8_E4M3 -> throw new IllegalStateException(this + " holds no integers");
        };
    }

    public void setLong(int index, long value) {
        switch (type) {
            case INT32 -> data.putInt(4 * index, (int) value);
            case INT64 -> data.putLong(8 * index, value);
            case UINT8 -> data.put(index, (byte) value);
            case BF16, FP16, FP32, FP8_E4M3 -> throw new IllegalStateException(this + " holds no integers");
        }
    }

    /** Returns all elements, widened. */
    public float[] floats() {
        float[] values = new float[elements()];
        for (int i = 0; i < values.length; i++) {
            values[i] = getFloat(i);
        }
        return values;
    }

    /** Stores values from element 0 on. */
    public void setFloats(float[] values) {
        for (int i = 0; i < values.length; i++) {
            setFloat(i, values[i]);
        }
    }

    /** Returns all elements, widened. */
    public long[] longs() {
        long[] values = new long[elements()];
        Arrays.setAll(values, this::getLong);
        return values;
    }

    /** Returns a copy in another type. The two types must both be floating-point or both be integer. */
    public HostTensor to(DataType target) {
        HostTensor copy = zeros(target, shape);
        if (type.isWideFloat() || type == DataType.FP8_E4M3) {
            copy.setFloats(floats());
        } else {
            for (int i = 0; i < elements(); i++) {
                copy.setLong(i, getLong(i));
            }
        }
        return copy;
    }

    /** Sets every byte. */
    public void fill(byte value) {
        byte[] piece = new byte[Math.min(data.capacity(), 1 << 16)];
        Arrays.fill(piece, value);
        for (ByteBuffer rest = bytes(); rest.hasRemaining(); ) {
            rest.put(piece, 0, Math.min(piece.length, rest.remaining()));
        }
    }

    @Override
    public String toString() {
        return type + Arrays.toString(shape);
    }
}
