package io.ep4j;

/**
 * Says whether the memory behind a {@link Tensor} has been freed. A group gives one to every tensor whose memory it
 * owns, and so does a {@link DlPack}.
 */
@LibraryMade
public interface MemoryLifetime {
    /** Returns whether the memory may have been freed. Any thread may ask. */
    boolean hasEnded();
}
