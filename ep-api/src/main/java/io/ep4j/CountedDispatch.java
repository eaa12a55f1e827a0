package io.ep4j;

/**
 * An owned dispatch whose rows have been counted, and have not arrived yet. The caller allocates tensors of these sizes,
 * and then receives into them. Until then the lane accepts no other call, and the tokens and routing must not change.
 */
@LibraryMade
public interface CountedDispatch {
    /** Returns the rows that this rank will receive, padding included. */
    int rowCount();

    /** Returns a new array of the tokens that are routed to each local expert, without padding. */
    int[] expertCounts();

    /** Returns the bytes that {@link BatchBuffers#handleMemory()} needs for this batch. */
    long handleBytes();

    /**
     * Delivers the batch, in stream order and without a further wait on the host. Call this once, on every rank. A rank
     * that could not allocate should pass buffers that are too small, so that every rank gets the error.
     *
     * @return the batch's handle, which lives in the buffers' handle memory
     */
    RoutingHandle receive(BatchBuffers buffers);
}
