package io.ep4j.internal.net;

import io.ep4j.SetupException;
import io.ep4j.spi.Rendezvous;
import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.lang.reflect.Constructor;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.RecordComponent;
import java.lang.reflect.Type;
import java.nio.BufferUnderflowException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;

/**
 * Encodes Java records as bytes, for the messages that ranks exchange outside the data path.
 *
 * <p>Components may be records, lists, enums, strings, byte arrays, booleans, ints and longs. None may be null. Unlike
 * Java serialization, the bytes name no class: the reader chooses the type, so a peer cannot make it instantiate
 * another.
 */
public final class RecordCodec {
    private static final Map<Class<?>, RecordType> RECORD_TYPES = new ConcurrentHashMap<>();

    private RecordCodec() {}

    public static byte[] encode(Record value) {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try {
            write(new DataOutputStream(bytes), value);
        } catch (IOException | ReflectiveOperationException e) {
            throw new IllegalArgumentException("cannot encode a " + value.getClass(), e);
        }
        return bytes.toByteArray();
    }

    /**
     * Decodes what {@link #encode} wrote.
     *
     * @throws SetupException if the bytes are not a valid value of the type
     */
    public static <T extends Record> T decode(byte[] bytes, Class<T> type) {
        ByteBuffer in = ByteBuffer.wrap(bytes);
        try {
            T value = type.cast(read(in, type));
            if (in.hasRemaining()) {
                throw new IllegalArgumentException(in.remaining() + " bytes are left over");
            }
            return value;
        } catch (RuntimeException | ReflectiveOperationException e) {
            throw new SetupException(
                    "a peer sent a malformed " + type.getSimpleName() + " (" + describe(e)
                            + "); run the same ep4j on every rank, and open groups in the same order",
                    e);
        }
    }

    /** Does {@link Rendezvous#allGather} for a record. Returns every rank's record, in rank order. */
    public static <T extends Record> List<T> allGather(Rendezvous rendezvous, Class<T> type, T value) {
        return decodeAll(rendezvous.allGather(encode(value)), type);
    }

    /** Does {@link Rendezvous#agree} for a set-up step that returns a record. Returns the records in rank order. */
    public static <T extends Record> List<T> agree(
            Rendezvous rendezvous, String what, Class<T> type, Supplier<T> step) {
        return decodeAll(rendezvous.agree(what, () -> encode(step.get())), type);
    }

    private static <T extends Record> List<T> decodeAll(List<byte[]> parts, Class<T> type) {
        return parts.stream().map(bytes -> decode(bytes, type)).toList();
    }

    private static String describe(Exception error) {
        if (error instanceof BufferUnderflowException) {
            return "it is cut short";
        }
        Throwable cause = error instanceof InvocationTargetException ? error.getCause() : error;
        return cause == null || cause.getMessage() == null ? "a value is out of range" : cause.getMessage();
    }

    private static void write(DataOutputStream out, Object value) throws IOException, ReflectiveOperationException {
        if (value instanceof String text) {
            Frames.write(out, text.getBytes(StandardCharsets.UTF_8));
        } else if (value instanceof byte[] bytes) {
            Frames.write(out, bytes);
        } else if (value instanceof Integer number) {
            out.writeInt(number);
        } else if (value instanceof Long number) {
            out.writeLong(number);
        } else if (value instanceof Boolean flag) {
            out.writeBoolean(flag);
        } else if (value instanceof Enum<?> constant) {
            out.writeByte(constant.ordinal());
        } else if (value instanceof List<?> list) {
            out.writeInt(list.size());
            for (Object item : list) {
                write(out, item);
            }
        } else {
            for (RecordComponent component : RecordType.of(value.getClass()).components()) {
                write(out, component.getAccessor().invoke(value));
            }
        }
    }

    private static Object read(ByteBuffer in, Type type) throws ReflectiveOperationException {
        if (type instanceof ParameterizedType list) {
            Type itemType = list.getActualTypeArguments()[0];
            List<Object> items = new ArrayList<>();
            for (int left = readLength(in); left > 0; left--) {
                items.add(read(in, itemType));
            }
            return items;
        }
        Class<?> rawType = (Class<?>) type;
        if (rawType == String.class || rawType == byte[].class) {
            byte[] bytes = new byte[readLength(in)];
            in.get(bytes);
            return rawType == String.class ? new String(bytes, StandardCharsets.UTF_8) : bytes;
        } else if (rawType == int.class || rawType == Integer.class) {
            return in.getInt();
        } else if (rawType == long.class || rawType == Long.class) {
            return in.getLong();
        } else if (rawType == boolean.class) {
            return in.get() != 0;
        } else if (rawType.isEnum()) {
            return rawType.getEnumConstants()[in.get()];
        }
        RecordType recordType = RecordType.of(rawType);
        List<Object> arguments = new ArrayList<>();
        for (RecordComponent component : recordType.components()) {
            arguments.add(read(in, component.getGenericType()));
        }
        return recordType.constructor().newInstance(arguments.toArray());
    }

    private static int readLength(ByteBuffer in) {
        int length = in.getInt();
        if (length < 0 || length > in.remaining()) {
            throw new IllegalArgumentException("a length of " + length + " with " + in.remaining() + " bytes left");
        }
        return length;
    }

    /** The reflective members of one record class, looked up once. */
    private record RecordType(List<RecordComponent> components, Constructor<?> constructor) {
        static RecordType of(Class<?> type) throws NoSuchMethodException {
            RecordType known = RECORD_TYPES.get(type);
            if (known == null) {
                List<RecordComponent> components = List.of(type.getRecordComponents());
                components.forEach(component -> component.getAccessor().setAccessible(true));
                Class<?>[] types =
                        components.stream().map(RecordComponent::getType).toArray(Class<?>[]::new);
                known = new RecordType(components, type.getDeclaredConstructor(types));
                known.constructor().setAccessible(true);
                RECORD_TYPES.put(type, known);
            }
            return known;
        }
    }
}
