package io.ep4j.internal.group;

import io.ep4j.internal.preflight.Admission;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Supplier;

/** Set-up steps that are each rank's own, but that all ranks must fail alike. Each is also a barrier. */
final class Together {
    private Together() {}

    /**
     * Returns this rank's result once every rank has one.
     *
     * @param what the step, to follow "could not"
     */
    static <T> T make(Admission admission, String what, Supplier<T> step) {
        List<T> made = new ArrayList<>(1);
        admission.rendezvous().agree(what, () -> {
            made.add(step.get());
            return new byte[0];
        });
        return made.get(0);
    }
}
