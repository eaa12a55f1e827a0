package io.ep4j.internal.net;

import io.ep4j.SetupException;
import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.lang.reflect.Constructor;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.RecordComponent;
import java.lang.reflect.Type;
import java.nio.BufferUnderflowException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * Turns records into bytes and back, for the rendezvous. Components may be records, lists, enums, strings, byte arrays,
 * booleans, ints and longs, none of them null. Unlike in Java serialization, the bytes name no class: the reader does.
 */
public final class RecordCodec {
    private static final ClassValue<Shape> SHAPES = new ClassValue<>() {
        @Override
        protected Shape computeValue(Class<?> type) {
            return new Shape(type);
        }
    };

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
     * Reads what {@link #encode} wrote.
     *
     * @throws SetupException if the bytes are anything else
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
                    "a peer sent a malformed " + type.getSimpleName() + " (" + fault(e)
                            + "); run the same ep4j on every rank, and open groups in the same order",
                    e);
        }
    }

    private static String fault(Exception error) {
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
            for (Method accessor : SHAPES.get(value.getClass()).accessors) {
                write(out, accessor.invoke(value));
            }
        }
    }

    private static Object read(ByteBuffer in, Type type) throws ReflectiveOperationException {
        if (type instanceof ParameterizedType list) {
            Type itemType = list.getActualTypeArguments()[0];
            List<Object> items = new ArrayList<>();
            for (int left = length(in); left > 0; left--) {
                items.add(read(in, itemType));
            }
            return items;
        }
        Class<?> plain = (Class<?>) type;
        if (plain == String.class || plain == byte[].class) {
            byte[] bytes = new byte[length(in)];
            in.get(bytes);
            return plain == String.class ? new String(bytes, StandardCharsets.UTF_8) : bytes;
        } else if (plain == int.class || plain == Integer.class) {
            return in.getInt();
        } else if (plain == long.class || plain == Long.class) {
            return in.getLong();
        } else if (plain == boolean.class) {
            return in.get() != 0;
        } else if (plain.isEnum()) {
            return plain.getEnumConstants()[in.get()];
        }
        Shape shape = SHAPES.get(plain);
        Object[] arguments = new Object[shape.types.length];
        for (int i = 0; i < arguments.length; i++) {
            arguments[i] = read(in, shape.types[i]);
        }
        return shape.constructor.newInstance(arguments);
    }

    private static int length(ByteBuffer in) {
        int length = in.getInt();
        if (length < 0 || length > in.remaining()) {
            throw new IllegalArgumentException("a length of " + length + " with " + in.remaining() + " bytes left");
        }
        return length;
    }

    private static final class Shape {
        final Method[] accessors;
        final Type[] types;
        final Constructor<?> constructor;

        Shape(Class<?> type) {
            RecordComponent[] components = type.getRecordComponents();
            accessors =
                    Arrays.stream(components).map(RecordComponent::getAccessor).toArray(Method[]::new);
            types = Arrays.stream(components)
                    .map(RecordComponent::getGenericType)
                    .toArray(Type[]::new);
            try {
                constructor = type.getDeclaredConstructor(
                        Arrays.stream(components).map(RecordComponent::getType).toArray(Class<?>[]::new));
            } catch (NoSuchMethodException e) {
                throw new IllegalStateException("every record has a canonical constructor", e);
            }
            Method.setAccessible(accessors, true);
            constructor.setAccessible(true);
        }
    }
}
