package io.ep4j.internal.abi;

/**
 * A member of a struct that Java and the kernels share. An enum lists the struct's members. Unless the struct is {@link Packing packed}, they lie in that order and each takes eight bytes.
 */
public interface Field {
    String name();

    int ordinal();

    /** Returns the C++ type, of eight bytes or fewer. */
    default String nativeType() {
        return "int64_t";
    }

    default int bytes() {
        return Long.BYTES;
    }

    default int offset() {
        return ordinal() * Long.BYTES;
    }
}
