package io.ep4j.internal.proxy;

import com.typesafe.config.Config;
import com.typesafe.config.ConfigException;
import io.ep4j.BadConfigException;
import io.ep4j.spi.NetworkBackend;
import io.ep4j.topology.Site;
import java.time.Duration;
import java.util.List;

/** The proxy's config, validated. reference.conf describes each value. */
record ProxyOptions(
        int outboxEntries,
        int queueDepth,
        Duration pollTime,
        Duration connectTimeout,
        Duration timeout,
        StagingLocation staging) {
    private static final Duration POLL_WITH_OWN_CORE = Duration.ofSeconds(1);
    private static final Duration POLL_ON_SHARED_CORE = Duration.ofNanos(50_000);

    enum StagingLocation {
        AUTO,
        GPU,
        HOST
    }

    static ProxyOptions of(NetworkBackend.Request request) {
        Config config = request.config();
        try {
            return new ProxyOptions(
                    count(config, "proxy.outbox-entries", 1 << 20),
                    count(config, "proxy.queue-depth", 1 << 12),
                    config.getString("proxy.poll-time").equals("auto")
                            ? defaultPollTime(request)
                            : duration(config, "proxy.poll-time", Duration.ZERO),
                    duration(config, "proxy.connect-timeout", Duration.ofMillis(1)),
                    config.getDuration("timeout"),
                    staging(config.getString("proxy.staging")));
        } catch (ConfigException e) {
            throw new BadConfigException(String.valueOf(e.getMessage()), e);
        }
    }

    private static int count(Config config, String key, int max) {
        int value = config.getInt(key);
        if (value < 2 || value > max) {
            throw new BadConfigException(key + " is " + value + "; set it to between 2 and " + max);
        }
        return value;
    }

    private static Duration duration(Config config, String key, Duration min) {
        Duration value = config.getDuration(key);
        if (value.compareTo(min) < 0) {
            throw new BadConfigException(
                    key + " is " + config.getString(key) + "; set it to " + min.toMillis() + "ms or more");
        }
        return value;
    }

    private static StagingLocation staging(String name) {
        return switch (name) {
            case "auto" -> StagingLocation.AUTO;
            case "gpu" -> StagingLocation.GPU;
            case "host" -> StagingLocation.HOST;
            default -> throw new BadConfigException("proxy.staging is " + name + "; set it to auto, gpu or host");
        };
    }

    /**
     * A GPU cannot wake the proxy thread, so it polls for a long time. On a core shared with CPU kernels, polling would
     * slow the kernels.
     */
    private static Duration defaultPollTime(NetworkBackend.Request request) {
        List<Site> sites = request.plan().sites();
        String address = sites.get(request.rendezvous().rank()).address();
        long ranksOnHost =
                sites.stream().filter(site -> site.address().equals(address)).count();
        boolean ownCore = request.device().asynchronous()
                || 2 * ranksOnHost <= Runtime.getRuntime().availableProcessors();
        return ownCore ? POLL_WITH_OWN_CORE : POLL_ON_SHARED_CORE;
    }
}
