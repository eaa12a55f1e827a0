package io.ep4j.spi;

import io.ep4j.SetupException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Supplier;

/** The all-gather over which a group's ranks set themselves up. One thread at a time uses it. */
public interface Rendezvous extends AutoCloseable {
    int rank();

    int ranks();

    /**
     * Gives every rank's bytes to every rank, in rank order. It must not wait without bound.
     *
     * @throws SetupException naming the ranks that did not take part
     */
    List<byte[]> allGather(byte[] mine);

    /**
     * Runs a step on every rank and gathers the results. If it fails anywhere, every rank throws the same text.
     *
     * @param what the step, to follow "could not", such as "map its peers' windows"
     */
    default List<byte[]> agree(String what, Supplier<byte[]> step) {
        RuntimeException failure = null;
        byte[] body;
        try {
            body = step.get();
        } catch (RuntimeException e) {
            failure = e;
            body = (e.getMessage() == null ? e.toString() : e.getMessage()).getBytes(StandardCharsets.UTF_8);
        }
        byte[] flagged = Arrays.copyOf(body, body.length + 1);
        flagged[body.length] = (byte) (failure == null ? 0 : 1);
        List<byte[]> results = new ArrayList<>();
        for (byte[] reply : allGather(flagged)) {
            byte[] result = Arrays.copyOf(reply, reply.length - 1);
            if (reply[result.length] != 0) {
                String cause = new String(result, StandardCharsets.UTF_8);
                throw new SetupException("rank " + results.size() + " could not " + what + ": " + cause, failure);
            }
            results.add(result);
        }
        return results;
    }

    /** Does {@link #agree} for a step whose result each rank keeps to itself. Returns this rank's result. */
    default <T> T callOnAll(String what, Supplier<T> step) {
        List<T> result = new ArrayList<>(1);
        runOnAll(what, () -> result.add(step.get()));
        return result.get(0);
    }

    /** Does {@link #agree} for a step that has no result. It returns once every rank has finished the step. */
    default void runOnAll(String what, Runnable step) {
        agree(what, () -> {
            step.run();
            return new byte[0];
        });
    }

    @Override
    default void close() {}
}
