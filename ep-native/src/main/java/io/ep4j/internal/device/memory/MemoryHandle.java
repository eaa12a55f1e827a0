package io.ep4j.internal.device.memory;

import io.ep4j.SetupException;
import io.ep4j.internal.device.jni.HostNative;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import java.util.function.Function;
import java.util.function.IntFunction;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * An exported region, as other ranks hear of it.
 *
 * @param token names the region in its process, and lets another fetch its descriptor
 * @param socket where to fetch it; empty if only threads may share the region
 * @param fabric in hexadecimal, what lets another host of an NVLink fabric map it; or empty
 */
public record MemoryHandle(boolean onHost, long bytes, String token, String socket, String fabric) {
    /** The size of the driver's fabric handle. */
    public static final int FABRIC_BYTES = 64;

    private static final Pattern FORM =
            Pattern.compile("(host|gpu) (\\d{1,18}) (\\p{XDigit}{32}) (\\p{XDigit}{0,16}) (\\p{XDigit}{128}|)");

    public static MemoryHandle parse(byte[] exported) {
        Matcher parts = FORM.matcher(new String(exported, StandardCharsets.US_ASCII));
        if (!parts.matches()) {
            throw new SetupException("a peer's memory handle is malformed; run the same ep4j on every rank");
        }
        return new MemoryHandle(
                parts.group(1).equals("host"),
                Long.parseLong(parts.group(2)),
                parts.group(3),
                parts.group(4),
                parts.group(5));
    }

    byte[] toBytes() {
        return ((onHost ? "host " : "gpu ") + bytes + " " + token + " " + socket + " " + fabric)
                .getBytes(StandardCharsets.US_ASCII);
    }

    /** Does {@link #open(IntFunction)}, but maps the fabric handle if the owner's process is not on this host. */
    public SharedMapping open(IntFunction<SharedMapping> map, Function<byte[], SharedMapping> mapOverFabric) {
        try {
            return open(map);
        } catch (SetupException e) {
            if (fabric.isEmpty()) {
                throw new SetupException(
                        e.getMessage() + ", or across hosts a fabric handle, which it could not make", e);
            }
        }
        try {
            return mapOverFabric.apply(HexFormat.of().parseHex(fabric));
        } catch (RuntimeException e) {
            throw new SetupException("its fabric handle cannot be mapped (" + e.getMessage() + ")", e);
        }
    }

    /** Returns a new reference to the region: this process's own, or else what {@code map} makes of its descriptor. */
    public SharedMapping open(IntFunction<SharedMapping> map) {
        SharedMapping local = SharedMapping.findExported(token);
        if (local != null) {
            return local;
        }
        if (socket.isEmpty()) {
            throw new SetupException("the memory is closed, or was made for the threads of another process");
        }
        int descriptor;
        try {
            descriptor = HostNative.fetchDescriptor(socket, token);
        } catch (RuntimeException e) {
            throw new SetupException(
                    "its owner's process cannot be reached (" + e.getMessage()
                            + "); ranks that share memory need one user and one network namespace",
                    e);
        }
        try {
            return map.apply(descriptor);
        } finally {
            HostNative.closeDescriptor(descriptor);
        }
    }
}
