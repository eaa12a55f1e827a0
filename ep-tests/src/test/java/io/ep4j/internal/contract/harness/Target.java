package io.ep4j.internal.contract.harness;

import io.ep4j.GroupOptions;
import io.ep4j.Layout;
import io.ep4j.topology.DataPath;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * One place where a behaviour must hold.
 *
 * @param transport what joins the hosts, or {@code none} in one island
 * @param hosts the ranks of each simulated host; empty for one island of any size
 * @param tinyQueues whether the outbox and the transport's queue have only a few entries
 */
public record Target(TestDevice testDevice, DataPath path, String transport, List<Integer> hosts, boolean tinyQueues) {
    static final String IBGDA = "ibgda";

    private static final int ISLAND_RANKS = 4;

    boolean isIbgda() {
        return transport.equals(IBGDA);
    }

    public boolean isOneIsland() {
        return hosts.size() <= 1;
    }

    public boolean isGpu() {
        return testDevice == TestDevice.CUDA;
    }

    /** Returns the ranks to use where a test does not care. */
    public int ranks() {
        return hosts.isEmpty()
                ? ISLAND_RANKS
                : hosts.stream().mapToInt(size -> size).sum();
    }

    /** Returns {@link #ranks} for a group of several lanes, each of which takes one of a GPU's 32 hardware queues. */
    public int ranksWithLanes() {
        return ranksOr(Math.min(ranks(), 8));
    }

    /** Returns the ranks for a test that any number serves: a job's, or else these, which keep it quick. */
    public int ranksOr(int threads) {
        return SuiteJob.isEnabled() ? ranks() : threads;
    }

    /** Returns where a second group goes while one is open here. NVSHMEM serves one, so the other takes the proxy. */
    public Target forSecondGroup() {
        return isIbgda() ? new Target(testDevice, protocolPath(), "tcp", hosts, tinyQueues) : this;
    }

    /** Returns the path as tests ask for it. Between islands, path full runs the protocol of path proxy. */
    DataPath protocolPath() {
        return path == DataPath.FULL && !isOneIsland() ? DataPath.PROXY : path;
    }

    /** Returns the layouts that this path serves. */
    public List<Layout> layouts() {
        return path == DataPath.LOW_LATENCY ? List.of(Layout.values()) : List.of(Layout.TOKEN, Layout.EXPERT);
    }

    /** Returns the islands of a group, which are the hosts, stretched or shrunk in proportion to hold its ranks. */
    public List<List<Integer>> islands(int ranks) {
        List<List<Integer>> islands = new ArrayList<>();
        int start = 0;
        int before = 0;
        for (int size : isOneIsland() ? List.of(ranks()) : hosts) {
            before += size;
            int end = before * ranks / ranks();
            if (end > start) {
                islands.add(IntStream.range(start, end).boxed().toList());
            }
            start = end;
        }
        return islands;
    }

    /** Returns the options that put a group of so many ranks here. */
    public GroupOptions options(int ranks) {
        GroupOptions options = GroupOptions.defaults()
                .with("device", testDevice.device())
                .with("cpu.kernels", testDevice.kernels())
                .with("path", path.toString())
                // GPU time is dear, while many CPU ranks may share a few busy cores.
                .with("timeout", isGpu() ? "3s" : "30s");
        if (!isOneIsland()) {
            String sizes = islands(ranks).stream()
                    .map(island -> Integer.toString(island.size()))
                    .collect(Collectors.joining(","));
            options = options.with("simulate.hosts", sizes)
                    .with("network.backend", isIbgda() ? IBGDA : "proxy")
                    .with("proxy.transport", isIbgda() ? "auto" : transport);
        }
        if (tinyQueues) {
            options = options.with("proxy.queue-depth", "2").with("proxy.outbox-entries", "3");
        }
        return Targets.withSettings(options);
    }

    /** Returns a name such as {@code cpu-avx2/full/island} or {@code cuda/proxy/tcp/3+2+1/tiny}. */
    @Override
    public String toString() {
        String shape = hosts.stream().map(String::valueOf).collect(Collectors.joining("+"));
        return testDevice + "/" + path + "/" + (isOneIsland() ? "island" : transport + "/" + shape)
                + (tinyQueues ? "/tiny" : "");
    }
}
