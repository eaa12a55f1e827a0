package io.ep4j.internal.launch;

import com.typesafe.config.Config;
import io.ep4j.BadConfigException;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.layout.Islands;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.util.Map;
import java.util.Optional;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Finds the job in code and config, or else in what a launcher left in the environment. */
public final class Launchers {

    private static final Pattern ENDPOINT = Pattern.compile("(?:\\[([0-9a-fA-F:.]+)]|([\\w.-]+))(?::(\\d{1,5}))?");
    private static final Pattern BARE_IPV6 = Pattern.compile("[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*");

    /** Derived ports lie below both torchrun's default and the ports that Linux gives to outgoing connections. */
    private static final int FIRST_PORT = 20000;

    private static final int PORTS = 9000;

    private Launchers() {}

    /**
     * Returns this process's job, or nothing if it was started alone.
     *
     * @param config the config below {@code ep4j}
     * @throws BadConfigException if a job is described in part, or wrongly
     */
    public static Optional<JobInfo> detect(Config config) {
        return detect(config, System.getenv(), Launchers::localHostName);
    }

    /** Does {@link #detect(Config)} with these variables, on a host of this fully qualified name. */
    public static Optional<JobInfo> detect(Config config, Map<String, String> environment, Supplier<String> ownName) {
        int rank = config.getInt("rank");
        int ranks = config.getInt("ranks");
        String coordinator = config.getString("coordinator");
        boolean whole = rank >= 0 && ranks > 0 && (ranks == 1 || !coordinator.isEmpty());
        Optional<LauncherInfo> found = whole ? Optional.empty() : new LauncherInfo.Reader(environment, ownName).read();
        if (found.isEmpty() && rank < 0 && ranks <= 1) {
            return Optional.empty();
        }
        LauncherInfo launcherInfo = found.orElse(LauncherInfo.NONE);
        int localRank = rank < 0 || rank == launcherInfo.rank() ? launcherInfo.localRank() : -1;
        rank = rank >= 0 ? rank : launcherInfo.rank();
        ranks = ranks > 0 ? ranks : launcherInfo.ranks();
        if (rank < 0 || ranks < 1) {
            String key = rank < 0 ? "rank" : "ranks";
            throw new BadConfigException(launcherInfo.name() + " gives " + (rank < 0 ? "the job's size" : "a rank")
                    + " but not " + (rank < 0 ? "this process's rank" : "the job's size") + "; set the key " + key
                    + ", as with EP4J_" + (rank < 0 ? "RANK" : "RANKS"));
        }
        if (ranks > Islands.MAX_RANKS) {
            throw new BadConfigException(launcherInfo.name() + " gives the job " + ranks + " ranks; ep4j takes at most "
                    + Islands.MAX_RANKS);
        }
        if (rank >= ranks) {
            throw new BadConfigException(launcherInfo.name() + " makes this rank " + rank + " of " + ranks
                    + "; ranks count from 0 to " + (ranks - 1));
        }
        String source = coordinator.isEmpty() ? launcherInfo.name() : Settings.source(config, "coordinator");
        if (coordinator.isEmpty()) {
            boolean oneHost = ranks == 1 || (launcherInfo.localRanks() == ranks && launcherInfo.ranks() == ranks);
            coordinator = oneHost ? "127.0.0.1" : launcherInfo.coordinator().get();
        }
        if (coordinator.isEmpty()) {
            throw new BadConfigException(
                    "rank " + rank + ": " + launcherInfo.name() + " does not say where rank 0 is; set"
                            + " coordinator to its host, as with EP4J_COORDINATOR=node1 on every rank");
        }
        String secret = config.getString("secret").isEmpty() ? launcherInfo.key() : config.getString("secret");
        HostAndPort hostAndPort = endpoint(coordinator, source);
        int port = hostAndPort.port() > 0 ? hostAndPort.port() : config.getInt("rendezvous.port");
        String id = port > 0 ? "" : launcherInfo.id();
        return Optional.of(new JobInfo(
                launcherInfo.name(),
                rank,
                ranks,
                localRank,
                hostAndPort.host(),
                port > 0 ? port : derivedPort(id),
                id,
                secret));
    }

    private record HostAndPort(String host, int port) {}

    private static HostAndPort endpoint(String text, String source) {
        if (BARE_IPV6.matcher(text).matches()) {
            return new HostAndPort(text, 0);
        }
        Matcher parts = ENDPOINT.matcher(text);
        if (parts.matches()) {
            String host = parts.group(1) != null ? parts.group(1) : parts.group(2);
            if (parts.group(3) == null) {
                return new HostAndPort(host, 0);
            }
            int port = Integer.parseInt(parts.group(3));
            if (port >= 1 && port <= 65535) {
                return new HostAndPort(host, port);
            }
        }
        throw new BadConfigException(source + ": coordinator is '" + text
                + "'; write host, host:port or [IPv6]:port, with a port from 1 to 65535");
    }

    private static int derivedPort(String id) {
        int port = FIRST_PORT + Math.floorMod(id.hashCode(), PORTS);
        // torchrun's id is its own port, on which it may be listening.
        return id.equals(Integer.toString(port)) ? port + 1 : port;
    }

    /** Returns this host's fully qualified name, or empty. */
    public static String localHostName() {
        try {
            return InetAddress.getLocalHost().getCanonicalHostName();
        } catch (UnknownHostException e) {
            return "";
        }
    }
}
