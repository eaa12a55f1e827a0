package io.ep4j.internal.capi;

import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.Tensor;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/** Reads or writes the fields of a C struct in a frame, one after the other. Each field is aligned to its size. */
final class Fields {
    private static final int MAX_DIMENSIONS = 3;

    // The offsets in an ep4j_tensor, after its data.
    private static final int TYPE_AT = 8;
    private static final int DEVICE_AT = 12;
    private static final int DIMENSIONS_AT = 16;
    private static final int SHAPE_AT = 24;
    private static final int STRIDES_AT = 48;
    private static final int TENSOR_BYTES = 72;

    private final Call call;
    private final ByteBuffer frame;
    private int position;

    Fields(Call call, ByteBuffer frame, int position) {
        this.call = call;
        this.frame = frame;
        this.position = position;
    }

    Fields skip(int bytes) {
        position += bytes;
        return this;
    }

    int int32() {
        return frame.getInt(next(Integer.BYTES, Integer.BYTES));
    }

    /** Reads a 64-bit number or a pointer. */
    long int64() {
        return frame.getLong(next(Long.BYTES, Long.BYTES));
    }

    boolean flag() {
        return int32() != 0;
    }

    /** Reads a number that must not be negative. */
    int count(String name) {
        int value = int32();
        if (value < 0) {
            call.reject(value + " for " + name + "; pass 1 or more, or 0 for the default");
        }
        return Math.max(value, 0);
    }

    <E> E constant(Constants<E> constants, String name) {
        return call.constant(constants, int32(), name);
    }

    /** Reads a tensor that must be present. */
    Tensor tensor(String name) {
        Tensor tensor = optionalTensor(name);
        return tensor != null ? tensor : missing(name);
    }

    /** Records that a tensor is absent although the call needs it, and returns a stand-in. */
    Tensor missing(String name) {
        call.reject("no tensor for " + name + "; pass one that has dimensions");
        return Call.NO_TENSOR;
    }

    @Nullable
    Tensor optionalTensor(String name) {
        int at = next(TENSOR_BYTES, Long.BYTES);
        long dimensions = frame.getLong(at + DIMENSIONS_AT);
        if (dimensions == 0) {
            return null;
        }
        int device = frame.getInt(at + DEVICE_AT);
        DataType type = type(at, name);
        if (dimensions < 0 || dimensions > MAX_DIMENSIONS) {
            call.reject(name + " with " + dimensions + " dimensions; a tensor has 1 to " + MAX_DIMENSIONS);
        } else if (device < Constants.CPU) {
            call.reject(name + " on device " + device + "; pass a CUDA ordinal, or EP4J_CPU");
        } else if (type != null) {
            try {
                return view(at, (int) dimensions, type, device == Constants.CPU ? DeviceId.CPU : DeviceId.cuda(device));
            } catch (IllegalArgumentException e) {
                call.reject("an invalid tensor for " + name + ": " + e.getMessage());
            } catch (ArithmeticException e) {
                call.reject(name + " with a shape or strides that no memory can hold; pass the tensor's own");
            }
        }
        return Call.NO_TENSOR;
    }

    /** Reads only the type and the width of a matrix, and returns such a matrix without rows. */
    @Nullable
    Tensor optionalFormat(String name, DeviceId device) {
        int at = next(TENSOR_BYTES, Long.BYTES);
        long dimensions = frame.getLong(at + DIMENSIONS_AT);
        if (dimensions == 0) {
            return null;
        }
        DataType type = type(at, name);
        long width = frame.getLong(at + SHAPE_AT + Long.BYTES);
        if (dimensions != 2 || width < 0) {
            call.reject(name + " that are not a matrix; pass two dimensions, with the width of a row in the second");
            return Call.NO_TENSOR;
        }
        return type == null ? Call.NO_TENSOR : Tensor.ofAddress(0, device, type, 0, width);
    }

    Fields skipTensor() {
        next(TENSOR_BYTES, Long.BYTES);
        return this;
    }

    Fields putInt32(int value) {
        frame.putInt(next(Integer.BYTES, Integer.BYTES), value);
        return this;
    }

    /** Writes a 64-bit number or a pointer. */
    Fields putInt64(long value) {
        frame.putLong(next(Long.BYTES, Long.BYTES), value);
        return this;
    }

    Fields putFloat64(double value) {
        return putInt64(Double.doubleToRawLongBits(value));
    }

    /** Writes a tensor. Null leaves the zeros that the frame has, which are an absent tensor. */
    Fields putTensor(@Nullable Tensor tensor) {
        int at = next(TENSOR_BYTES, Long.BYTES);
        if (tensor != null) {
            frame.putLong(at, tensor.address());
            frame.putInt(at + TYPE_AT, Constants.TYPES.valueOf(tensor.type()));
            frame.putInt(at + DEVICE_AT, Constants.valueOf(tensor.device()));
            frame.putLong(at + DIMENSIONS_AT, tensor.dimensions());
            for (int i = 0; i < tensor.dimensions(); i++) {
                frame.putLong(at + SHAPE_AT + i * Long.BYTES, tensor.size(i));
                frame.putLong(at + STRIDES_AT + i * Long.BYTES, tensor.stride(i));
            }
        }
        return this;
    }

    private @Nullable DataType type(int at, String name) {
        int value = frame.getInt(at + TYPE_AT);
        DataType type = Constants.TYPES.find(value);
        if (type == null) {
            call.reject(Constants.TYPES.unknown("the type of " + name, value));
        }
        return type;
    }

    private Tensor view(int at, int dimensions, DataType type, DeviceId device) {
        Tensor contiguous = Tensor.ofAddress(frame.getLong(at), device, type, longs(at + SHAPE_AT, dimensions));
        for (int i = 0; i < dimensions; i++) {
            if (contiguous.stride(i) != frame.getLong(at + STRIDES_AT + i * Long.BYTES)) {
                return contiguous.withStrides(longs(at + STRIDES_AT, dimensions));
            }
        }
        return contiguous;
    }

    private long[] longs(int at, int count) {
        long[] values = new long[count];
        for (int i = 0; i < count; i++) {
            values[i] = frame.getLong(at + i * Long.BYTES);
        }
        return values;
    }

    /** Returns the offset of the next field, and moves past it. */
    private int next(int bytes, int alignment) {
        int at = (position + alignment - 1) & -alignment;
        position = at + bytes;
        return at;
    }
}
