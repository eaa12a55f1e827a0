package io.ep4j.internal.abi;

import java.nio.ByteBuffer;
import java.util.Arrays;

/**
 * Reads and writes a shared struct in a little-endian buffer. A member that is narrower than its {@link Field#bytes bytes} occupies their low end.
 *
 * @param <F> the struct's members
 */
public final class Struct<F extends Field> {
    private final ByteBuffer bytes;
    private final int start;

    public Struct(ByteBuffer bytes, int start) {
        this.bytes = bytes;
        this.start = start;
    }

    /** Returns the size of a struct with these members. */
    public static int sizeOf(Class<? extends Field> members) {
        int bytes =
                Arrays.stream(members.getEnumConstants()).mapToInt(Field::bytes).sum();
        return (bytes + Long.BYTES - 1) / Long.BYTES * Long.BYTES;
    }

    public long get(F field) {
        int at = start + field.offset();
        return switch (field.bytes()) {
            case 1 -> bytes.get(at);
            case Integer.BYTES -> bytes.getInt(at);
            default -> bytes.getLong(at);
        };
    }

    public void set(F field, long value) {
        int at = start + field.offset();
        switch (field.bytes()) {
            case 1 -> bytes.put(at, (byte) value);
            case Integer.BYTES -> bytes.putInt(at, (int) value);
            default -> bytes.putLong(at, value);
        }
    }

    public void set(F field, boolean value) {
        set(field, value ? 1 : 0);
    }

    public void set(F field, Enum<?> value) {
        set(field, value.ordinal());
    }
}
