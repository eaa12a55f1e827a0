package io.ep4j.internal.interop;

import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.Tensor;
import java.nio.ByteBuffer;
import java.util.Arrays;

/** Reads and writes DLPack's {@code DLTensor}, as it lies on a 64-bit, little-endian machine. */
final class DlTensor {
    static final int BYTES = 48;

    private static final int DATA = 0;
    private static final int DEVICE_TYPE = 8;
    private static final int DEVICE_ID = 12;
    private static final int DIMENSIONS = 16;
    private static final int TYPE_CODE = 20;
    private static final int TYPE_BITS = 21;
    private static final int TYPE_LANES = 22;
    private static final int SHAPE = 24;
    private static final int STRIDES = 32;
    private static final int BYTE_OFFSET = 40;

    private static final int CPU = 1;
    private static final int CUDA = 2;
    private static final int CUDA_HOST = 3;
    private static final int CUDA_MANAGED = 13;

    private static final int MAX_DIMENSIONS = 64;

    private DlTensor() {}

    /** Returns the bytes of a tensor's shape and strides. */
    static int extraBytes(Tensor tensor) {
        return 2 * Long.BYTES * tensor.dimensions();
    }

    /** Fills a zeroed struct that lies at an address, and the {@link #extraBytes} at an offset from it. */
    static void write(ByteBuffer struct, long address, int shapeAt, Tensor tensor) {
        int dimensions = tensor.dimensions();
        int stridesAt = shapeAt + Long.BYTES * dimensions;
        struct.putLong(DATA, tensor.elements() == 0 ? 0 : tensor.address())
                .putInt(DEVICE_TYPE, deviceType(tensor.device()))
                .putInt(DEVICE_ID, tensor.device().index())
                .putInt(DIMENSIONS, dimensions)
                .put(TYPE_CODE, code(tensor.type()))
                .put(TYPE_BITS, (byte) (Byte.SIZE * tensor.type().bytes()))
                .putShort(TYPE_LANES, (short) 1)
                .putLong(SHAPE, address + shapeAt)
                .putLong(STRIDES, address + stridesAt);
        for (int i = 0; i < dimensions; i++) {
            struct.putLong(shapeAt + Long.BYTES * i, tensor.size(i));
            struct.putLong(stridesAt + Long.BYTES * i, tensor.stride(i));
        }
    }

    static Tensor read(ByteBuffer struct) {
        int dimensions = struct.getInt(DIMENSIONS);
        if (dimensions < 0 || dimensions > MAX_DIMENSIONS || (dimensions > 0 && struct.getLong(SHAPE) == 0)) {
            throw new IllegalArgumentException("the DLPack tensor has " + dimensions
                    + " dimensions, or no shape; check that it is the kind of struct that you named");
        }
        long start = struct.getLong(DATA) + struct.getLong(BYTE_OFFSET);
        if (dimensions == 0) {
            return Tensor.ofAddress(start, device(struct), type(struct), 1);
        }
        long[] shape = longsAt(struct.getLong(SHAPE), dimensions);
        Tensor tensor = Tensor.ofAddress(start, device(struct), type(struct), shape);
        // Before DLPack 1.2, no strides meant row-major.
        if (struct.getLong(STRIDES) == 0 || tensor.elements() == 0) {
            return tensor;
        }
        long[] strides = longsAt(struct.getLong(STRIDES), dimensions);
        // Producers put anything in the stride of a dimension that has one element.
        Arrays.setAll(strides, i -> shape[i] == 1 ? tensor.stride(i) : strides[i]);
        return tensor.withStrides(strides);
    }

    private static long[] longsAt(long address, int count) {
        long[] values = new long[count];
        HostAccess.get().view(address, Long.BYTES * count).asLongBuffer().get(values);
        return values;
    }

    private static int deviceType(DeviceId device) {
        return switch (device.kind()) {
            case "cpu" -> CPU;
            case "cuda" -> CUDA;
            default -> throw new IllegalArgumentException("DLPack has no name for " + device + "; use cpu or cuda");
        };
    }

    private static DeviceId device(ByteBuffer struct) {
        return switch (struct.getInt(DEVICE_TYPE)) {
            case CPU, CUDA_HOST -> DeviceId.CPU;
            case CUDA, CUDA_MANAGED -> DeviceId.cuda(struct.getInt(DEVICE_ID));
            default ->
                throw new IllegalArgumentException("the DLPack tensor is on a device of type "
                        + struct.getInt(DEVICE_TYPE) + "; move it to the CPU or a CUDA GPU");
        };
    }

    private static byte code(DataType type) {
        return switch (type) {
            case INT32, INT64 -> 0;
            case UINT8 -> 1;
            case FP16, FP32 -> 2;
            case BF16 -> 4;
            case FP8_E4M3 -> 10;
        };
    }

    private static DataType type(ByteBuffer struct) {
        byte code = struct.get(TYPE_CODE);
        int bits = Byte.toUnsignedInt(struct.get(TYPE_BITS));
        short lanes = struct.getShort(TYPE_LANES);
        return Arrays.stream(DataType.values())
                .filter(type -> code(type) == code && Byte.SIZE * type.bytes() == bits && lanes == 1)
                .findFirst()
                .orElseThrow(() -> new IllegalArgumentException("the DLPack tensor has type code " + code + " with "
                        + bits + " bits in " + lanes + " lanes; convert it to one of "
                        + Arrays.toString(DataType.values())));
    }
}
