package io.ep4j.spi;

import java.nio.ByteBuffer;

/** An owned range of device or host memory. Views and addresses must not be used after it is closed. */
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

    /** Returns a handle for {@link Device#attach}, good until this is closed. It is a secret of the job. */
    byte[] export();

    /** Safe to call twice. */
    @Override
    void close();
}
