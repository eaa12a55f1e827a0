package io.ep4j.internal.contract.harness;

import io.ep4j.ExpertGroup;
import io.ep4j.LocalGroup;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

/**
 * A local group made of ranks that are already open, such as those that a shrink returns. Each task runs on a new
 * thread.
 */
record ThreadPerTaskGroup(List<ExpertGroup> ranks) implements LocalGroup {
    @Override
    public <T> List<T> map(Function<ExpertGroup, T> task) {
        List<CompletableFuture<T>> running = ranks.stream()
                .map(rank -> CompletableFuture.supplyAsync(() -> task.apply(rank), work -> new Thread(work).start()))
                .toList();
        CompletableFuture.allOf(running.toArray(CompletableFuture<?>[]::new)).join();
        return running.stream().map(CompletableFuture::join).toList();
    }

    @Override
    public void close() {
        ranks.forEach(ExpertGroup::close);
    }
}
