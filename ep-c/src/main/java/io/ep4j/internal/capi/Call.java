package io.ep4j.internal.capi;

import io.ep4j.BadCallException;
import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.EpException.Code;
import io.ep4j.ExpertLayer;
import io.ep4j.RoutingHandle;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.ErrorCode;
import io.ep4j.internal.runtime.CallQueue;
import io.ep4j.internal.runtime.HostError;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * A frame of libep4j.so, and the call that is using it. frame.h describes the frame. Arguments are numbered from 0.
 *
 * <p>Reading a bad argument does not throw, because the rank may still have to take part in the call. The first such
 * error is kept, and a harmless value stands in for the argument.
 */
final class Call {
    /** Stands in for a tensor that is missing or invalid. No call accepts it, so no kernel uses it. */
    static final Tensor NO_TENSOR = Tensor.ofAddress(0, new DeviceId("none", 0), DataType.UINT8, 0, 0);

    /** Stands in for a handle that does not exist. */
    private static final RoutingHandle NO_HANDLE = () -> {};

    // These follow frame.h.
    private static final int STATES_AT = 64;
    private static final long NULL_POINTER = 1;
    private static final long BAD_SIZE = 2;
    private static final long UNKNOWN_FIELDS = 3;

    private final ByteBuffer frame;
    private String function = "";
    private @Nullable CallerGroup group;
    private @Nullable HostError error;

    Call(ByteBuffer frame) {
        this.frame = frame.order(ByteOrder.nativeOrder());
    }

    void begin(String name) {
        function = name;
        error = null;
    }

    void end() {
        group = null;
    }

    String function() {
        return function;
    }

    /** Returns an argument that is a number or an address. */
    long int64(int index) {
        return frame.getLong(index * Long.BYTES);
    }

    int int32(int index) {
        return (int) int64(index);
    }

    double float64(int index) {
        return Double.longBitsToDouble(int64(index));
    }

    /** Returns the group of the first argument, or throws if there is none. */
    CallerGroup group() {
        if (group == null) {
            group = CallerGroup.find(function, int64(0));
        }
        return group;
    }

    boolean isNull(int index) {
        return state(index) == NULL_POINTER;
    }

    /** Returns what a pointer points to. That is all zeros if the pointer is NULL, which is an error. */
    Fields target(int index, String name) {
        long state = state(index);
        if (state == NULL_POINTER) {
            reject("NULL for " + name + "; pass a valid pointer");
        } else if (state == BAD_SIZE) {
            reject(name + " with an invalid struct_size; set that field to sizeof(the struct)");
        } else if (state == UNKNOWN_FIELDS) {
            reject(
                    name
                            + " with a field that this release of ep4j does not know; leave it zero, or use a newer libep4j.so");
        }
        return new Fields(this, frame, int32(index));
    }

    /** Does {@link #target} for a struct that starts with its size, and skips that field. */
    Fields struct(int index, String name) {
        return target(index, name).skip(Long.BYTES);
    }

    Tensor tensor(int index, String name) {
        return target(index, name).tensor(name);
    }

    /** Returns a constant, or the first one if the value is unknown. */
    <E> E constant(Constants<E> constants, int value, String name) {
        E constant = constants.find(value);
        if (constant == null) {
            reject(constants.unknown(name, value));
            return constants.values().get(0);
        }
        return constant;
    }

    /** Returns the layer of a pointer, or null for the group's own. */
    @Nullable
    ExpertLayer layer(long pointer) {
        ExpertLayer layer = pointer == 0 ? null : group().layer(pointer);
        if (pointer != 0 && layer == null) {
            reject("a layer of another rank or group; use one from this group's ep4j_new_layer");
        }
        return layer;
    }

    @Nullable
    RoutingHandle handle(long pointer) {
        RoutingHandle handle = pointer == 0 ? null : group().handle(pointer);
        if (pointer != 0 && handle == null) {
            keep(
                    HostError.ofHandle(
                            function
                                    + " got a handle that has been freed, or is of another rank or group; free a handle after its last use"));
            return NO_HANDLE;
        }
        return handle;
    }

    /** Returns a copy of the caller's array. It is empty after an error. */
    ByteBuffer array(long address, long count, int elementBytes, String name) {
        byte[] bytes = {};
        if (count < 0 || count > Integer.MAX_VALUE / 2 / elementBytes) {
            reject(name + " with a length of " + count + "; pass the number of elements");
        } else if (count > 0 && address == 0) {
            reject("NULL for " + name + "; pass an array of " + count + " elements");
        } else if (count > 0) {
            bytes = Natives.read(address, (int) count * elementBytes);
        }
        return ByteBuffer.wrap(bytes).order(ByteOrder.nativeOrder());
    }

    long[] longs(long address, long count, String name) {
        ByteBuffer bytes = array(address, count, Long.BYTES, name);
        long[] values = new long[bytes.remaining() / Long.BYTES];
        bytes.asLongBuffer().get(values);
        return values;
    }

    /** Returns the caller's text, or null for NULL. */
    static @Nullable String text(long address) {
        return address == 0 ? null : new String(Natives.readText(address), StandardCharsets.UTF_8);
    }

    /** Returns the address of a copy that the caller may read after this call. */
    long returned(String text) {
        return Natives.keep(frame, (text + '\0').getBytes(StandardCharsets.UTF_8));
    }

    long returned(int[] values) {
        ByteBuffer bytes = ByteBuffer.allocate(values.length * Integer.BYTES).order(ByteOrder.nativeOrder());
        bytes.asIntBuffer().put(values);
        return Natives.keep(frame, bytes.array());
    }

    long returned(long[] values) {
        return Natives.keep(frame, bytesOf(values));
    }

    long returned(List<Integer> values) {
        return returned(values.stream().mapToInt(Integer::intValue).toArray());
    }

    static byte[] bytesOf(long[] values) {
        ByteBuffer bytes = ByteBuffer.allocate(values.length * Long.BYTES).order(ByteOrder.nativeOrder());
        bytes.asLongBuffer().put(values);
        return bytes.array();
    }

    /** Records a bad argument. The text follows "the function got". */
    void reject(String text) {
        keep(HostError.ofArgument(function + " got " + text));
    }

    /** Records the caller's own message, which wins over any other. Only ASCII text reaches the other ranks. */
    void rejectForCaller(long message) {
        String text = text(message);
        if (text != null) {
            error = HostError.ofArgument(text.replaceAll("\\P{ASCII}", "?"));
        }
    }

    /** Returns what is wrong with the arguments that have been read, or null. */
    @Nullable
    HostError error() {
        return error;
    }

    /** Makes a call in which all ranks take part. They all reject it if there is an {@link #error}. */
    void makeOn(CallQueue queue, Runnable call) {
        if (error == null) {
            call.run();
        } else {
            queue.reject(error, call);
        }
    }

    /** Throws {@link #error}, for a call in which no other rank takes part. */
    void requireValid() {
        if (error != null) {
            Code code = error.code() == ErrorCode.BAD_HANDLE ? Code.INVALID_HANDLE : Code.BAD_ARGUMENT;
            throw new BadCallException(
                    code, Map.of(), (group == null ? "" : "rank " + group.rank + ": ") + error.text());
        }
    }

    private void keep(@Nullable HostError found) {
        if (error == null) {
            error = found;
        }
    }

    private long state(int index) {
        return frame.getLong(STATES_AT + index * Long.BYTES);
    }
}
