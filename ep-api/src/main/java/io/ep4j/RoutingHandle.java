package io.ep4j;

/**
 * One batch's routing, saved in device memory of its own, so that a program can keep one for each layer and
 * micro-batch. {@link ExpertGroup#newHandle} makes a handle, a dispatch with {@link Routing#keptIn} fills it, and
 * {@link Lane#dispatch(Tensor, RoutingHandle, DispatchOptions)} uses it on any lane. A handle holds the ids, the
 * weights, and the placement at the time when it was filled.
 */
@LibraryMade
public interface RoutingHandle extends AutoCloseable {
    /** Waits for the device and frees the handle; the group's close does so too. Safe to call twice. */
    @Override
    void close();
}
