package io.ep4j.internal.survival;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.UUID;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Workers that open one generation after another. One that was killed is replaced in the next. */
final class WorkerPool implements AutoCloseable {
    private final List<@Nullable WorkerProcess> workers = new ArrayList<>();
    private final @Nullable NamespaceHosts namespaceHosts;
    private final String secret = UUID.randomUUID().toString();
    private int generation;

    /** Puts each worker on a host of its own, which it takes over, or else all on loopback. */
    WorkerPool(@Nullable NamespaceHosts namespaceHosts) {
        this.namespaceHosts = namespaceHosts;
    }

    NamespaceHosts hosts() {
        return Objects.requireNonNull(namespaceHosts);
    }

    WorkerProcess worker(int rank) {
        return Objects.requireNonNull(workers.get(rank));
    }

    /** Returns once every rank of a new generation has taken some exact steps on this route. */
    void open(NetworkPath networkPath, int ranks) throws IOException, InterruptedException {
        generation += 10;
        String coordinator = namespaceHosts == null ? "127.0.0.1:" + freePort() : NamespaceHosts.address(0) + ":29500";
        for (int rank = 0; rank < ranks; rank++) {
            if (rank == workers.size()) {
                workers.add(null);
            }
            if (workers.get(rank) == null) {
                workers.set(rank, new WorkerProcess(namespaceHosts == null ? List.of() : namespaceHosts.enter(rank)));
            }
            worker(rank).takeLog();
            worker(rank)
                    .send("open rank=%d ranks=%d coordinator=%s rendezvous.generation=%d secret=%s %s"
                            .formatted(
                                    rank,
                                    ranks,
                                    coordinator,
                                    generation,
                                    secret,
                                    networkPath.settings(ranks, namespaceHosts != null)));
        }
        for (int rank = 0; rank < ranks; rank++) {
            WorkerProcess.WorkerMessage running = worker(rank).expect("running");
            assertThat(new NetworkPath(running.field(2), running.field(3))).isEqualTo(networkPath);
        }
    }

    void kill(int rank) {
        worker(rank).close();
        workers.set(rank, null);
    }

    boolean anyAbortedByUcx() {
        return workers.stream().anyMatch(workerProcess -> workerProcess != null && workerProcess.wasAbortedByUcx());
    }

    /** Returns what the workers have written in this generation, and kills them, since their state is unknown. */
    String killAllAndTakeLogs() {
        String logs = IntStream.range(0, workers.size())
                .filter(rank -> workers.get(rank) != null)
                .mapToObj(rank -> "\n--- rank " + rank + "\n" + worker(rank).takeLog())
                .collect(Collectors.joining());
        workers.stream().filter(Objects::nonNull).forEach(WorkerProcess::close);
        workers.clear();
        return logs;
    }

    private static int freePort() throws IOException {
        try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            return socket.getLocalPort();
        }
    }

    @Override
    public void close() {
        killAllAndTakeLogs();
        if (namespaceHosts != null) {
            namespaceHosts.close();
        }
    }
}
