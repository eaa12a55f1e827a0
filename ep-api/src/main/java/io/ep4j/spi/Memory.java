package io.ep4j.spi;

import java.nio.ByteBuffer;

/**
 * A range of device or host memory that its holder owns. Its views and addresses must not be used after it is closed.
 */
public interface Memory extends AutoCloseable {
    /** Who may {@link Device#attach} a range. */
    enum Sharing {
        /** Ranks in this JVM. */
        THREADS,
        /** Also other processes of the same user on this host. */
        PROCESSES
    }

    /** Returns the address that kernels use. */
    long address();

    /** Returns the address that the host uses, or 0 for memory on a GPU. */
    long hostAddress();

    long bytes();

    /** Returns a new little-endian, direct view of a part of host memory. */
    ByteBuffer view(long offset, int length);

    /**
     * Returns a handle for {@link Device#attach}, which is valid until this memory is closed. The handle gives access
     * to the memory, so keep it within the job.
     */
    byte[] export();

    /** Safe to call twice. */
    @Override
    void close();
}
