package io.ep4j.internal.abi;

import java.nio.ByteBuffer;

/**
 * Reads and writes a shared struct in a little-endian buffer. A member that is narrower than eight bytes occupies the
 * low end of its eight.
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
        return members.getEnumConstants().length * Long.BYTES;
    }

    public long get(F field) {
        return bytes.getLong(start + field.offset());
    }

    public void set(F field, long value) {
        bytes.putLong(start + field.offset(), value);
    }

    public void set(F field, boolean value) {
        set(field, value ? 1 : 0);
    }

    public void set(F field, Enum<?> value) {
        set(field, value.ordinal());
    }
}
