package io.ep4j;

/**
 * Where memory lives.
 *
 * @param kind the device provider's name, such as {@code cpu} or {@code cuda}
 * @param index the ordinal that this process knows the device by
 */
public record DeviceId(String kind, int index) {
    /** Host memory. */
    public static final DeviceId CPU = new DeviceId("cpu", 0);

    /** Returns the GPU with this CUDA ordinal. */
    public static DeviceId cuda(int ordinal) {
        return new DeviceId("cuda", ordinal);
    }

    @Override
    public String toString() {
        return equals(CPU) ? kind : kind + ":" + index;
    }
}
