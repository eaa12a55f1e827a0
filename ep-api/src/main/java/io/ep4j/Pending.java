package io.ep4j;

/**
 * A call whose send half is on the stream. No SM is busy with the call until {@link #receive()}, and the lane accepts
 * no other call before then.
 *
 * @param <T> the result of the whole call
 */
@LibraryMade
public interface Pending<T> {
    /** Puts the receive half on the lane's stream. Call it once. */
    T receive();
}
