package io.ep4j.internal.runtime;

import io.ep4j.Tensor;
import io.ep4j.internal.lifetime.TrackedLifetime;
import org.jspecify.annotations.Nullable;

/** What an endpoint's latest call was given. It stays reachable until the next, so no buffer is collected under a kernel. */
public final class RetainedArguments {
    /** A dispatch's tokens, scales, ids, weights and handle; a combine has as many. */
    private static final int MOST = 5;

    private final CallQueue borrower;
    private final @Nullable Object[] held = new Object[MOST];
    private int count;

    public RetainedArguments(CallQueue borrower) {
        this.borrower = borrower;
    }

    /** Starts a call, whose arguments must be added before they are judged. */
    public RetainedArguments renew() {
        count = 0;
        return this;
    }

    public RetainedArguments add(@Nullable Tensor tensor) {
        if (tensor != null) {
            if (tensor.lifetime() instanceof TrackedLifetime lifetime) {
                add(lifetime);
            } else {
                held[count++] = tensor;
            }
        }
        return this;
    }

    public void add(TrackedLifetime lifetime) {
        lifetime.addUser(borrower);
        held[count++] = lifetime;
    }

    /** Returns whether any of it has been closed since. */
    public boolean isAnyRevoked() {
        for (int i = 0; i < count; i++) {
            if (held[i] instanceof TrackedLifetime lifetime && lifetime.isEnding()) {
                return true;
            }
        }
        return false;
    }
}
