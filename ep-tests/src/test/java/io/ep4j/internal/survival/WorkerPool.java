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

/** Worker processes that open one generation after another. A worker that was killed is replaced in the next one. */
final class WorkerPool implements AutoCloseable {
    private final List<@Nullable WorkerProcess> workers = new ArrayList<>();
    private final @Nullable NamespaceHosts hosts;
    private final String secret = UUID.randomUUID().toString();
    private int generation;

    /** Puts each worker on its own host and takes ownership of the hosts. With no hosts, all workers use loopback. */
    WorkerPool(@Nullable NamespaceHosts hosts) {
        this.hosts = hosts;
    }

    NamespaceHosts hosts() {
        return Objects.requireNonNull(hosts);
    }

    WorkerProcess worker(int rank) {
        return Objects.requireNonNull(workers.get(rank));
    }

    /** Opens a new generation on this path, and returns once every rank has run a few steps with exact results. */
    void open(NetworkPath path, int ranks) throws IOException, InterruptedException {
        generation += 10;
        String coordinator = hosts == null ? "127.0.0.1:" + freePort() : NamespaceHosts.address(0) + ":29500";
        for (int rank = 0; rank < ranks; rank++) {
            if (rank == workers.size()) {
                workers.add(null);
            }
            if (workers.get(rank) == null) {
                workers.set(rank, new WorkerProcess(hosts == null ? List.of() : hosts.enter(rank)));
            }
            worker(rank).takeLog();
            worker(rank)
                    .send("open rank=%d ranks=%d coordinator=%s rendezvous.generation=%d secret=%s %s"
                            .formatted(
                                    rank, ranks, coordinator, generation, secret, path.settings(ranks, hosts != null)));
        }
        for (int rank = 0; rank < ranks; rank++) {
            WorkerProcess.WorkerMessage running = worker(rank).expect("running");
            assertThat(new NetworkPath(running.field(2), running.field(3))).isEqualTo(path);
        }
    }

    void kill(int rank) {
        worker(rank).close();
        workers.set(rank, null);
    }

    boolean anyAbortedByUcx() {
        return workers.stream().anyMatch(worker -> worker != null && worker.wasAbortedByUcx());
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
        if (hosts != null) {
            hosts.close();
        }
    }
}
