package io.ep4j.internal.group;

import io.ep4j.SetupException;
import java.nio.ByteBuffer;
import java.util.Optional;
import java.util.ServiceLoader;

/** Finds the address of a direct buffer, which takes native code, and so a provider from another module. */
public final class HostBuffers {
    private static final Optional<Resolver> RESOLVER = ServiceLoader.load(
                    Resolver.class, HostBuffers.class.getClassLoader())
            .findFirst();

    private HostBuffers() {}

    /** Returns the address of a direct buffer's byte 0. */
    public static long addressOf(ByteBuffer buffer) {
        return RESOLVER.orElseThrow(() -> new SetupException(
                        "wrapping a buffer needs native code; add io.ep4j:ep-native to the class path"))
                .addressOf(buffer);
    }

    /** The service that ep-native provides. */
    public interface Resolver {
        long addressOf(ByteBuffer buffer);
    }
}
