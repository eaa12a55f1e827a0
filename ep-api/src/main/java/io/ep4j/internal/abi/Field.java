package io.ep4j.internal.abi;

/** A member of a shared struct. An enum lists a struct's members in order, and each takes eight bytes. */
public interface Field {
    String name();

    int ordinal();

    /** Returns the C++ type, of eight bytes or fewer. */
    default String nativeType() {
        return "int64_t";
    }

    default int offset() {
        return ordinal() * Long.BYTES;
    }
}
