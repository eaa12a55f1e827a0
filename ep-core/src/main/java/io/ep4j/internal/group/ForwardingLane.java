package io.ep4j.internal.group;

import io.ep4j.CombineOptions;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.Lane;
import io.ep4j.Pending;
import io.ep4j.Routing;
import io.ep4j.RoutingHandle;
import io.ep4j.Tensor;
import io.ep4j.internal.dispatch.ExpertLane;

/** A group's own {@link Lane} methods, which are lane 0's. */
abstract class ForwardingLane implements Lane {
    final ExpertLane first;

    ForwardingLane(ExpertLane first) {
        this.first = first;
    }

    @Override
    public Dispatched dispatch(Tensor tokens, Routing routing, DispatchOptions options) {
        return first.dispatch(tokens, routing, options);
    }

    @Override
    public Pending<Dispatched> sendDispatch(Tensor tokens, Routing routing, DispatchOptions options) {
        return first.sendDispatch(tokens, routing, options);
    }

    @Override
    public Dispatched dispatch(Tensor tokens, RoutingHandle handle, DispatchOptions options) {
        return first.dispatch(tokens, handle, options);
    }

    @Override
    public Pending<Dispatched> sendDispatch(Tensor tokens, RoutingHandle handle, DispatchOptions options) {
        return first.sendDispatch(tokens, handle, options);
    }

    @Override
    public void combine(Dispatched batch, Tensor result, CombineOptions options) {
        first.combine(batch, result, options);
    }

    @Override
    public Pending<Tensor> sendCombine(Dispatched batch, Tensor result, CombineOptions options) {
        return first.sendCombine(batch, result, options);
    }

    @Override
    public long stream() {
        return first.stream();
    }

    @Override
    public void useStream(long stream) {
        first.useStream(stream);
    }

    @Override
    public void synchronize() {
        first.synchronize();
    }

    @Override
    public void copy(Tensor from, Tensor to) {
        first.copy(from, to);
    }
}
