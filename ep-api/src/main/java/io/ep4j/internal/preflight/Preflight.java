package io.ep4j.internal.preflight;

import com.typesafe.config.Config;
import com.typesafe.config.ConfigValueFactory;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.SetupException;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.launch.Job;
import io.ep4j.internal.launch.Launchers;
import io.ep4j.internal.rendezvous.Handshake;
import io.ep4j.internal.rendezvous.LocalRendezvous;
import io.ep4j.internal.rendezvous.TcpRendezvous;
import io.ep4j.spi.DeviceProvider;
import io.ep4j.spi.Rendezvous;
import io.ep4j.topology.DataPath;
import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.ServiceLoader;
import java.util.stream.IntStream;

/** Takes a rank from its options to an {@link Admission}. */
public final class Preflight {
    private Preflight() {}

    /** Admits this process's rank of a job. */
    public static Admission admit(GroupSpec spec, GroupOptions options) {
        Config config = Settings.load(options);
        Job job = Launchers.detect(config).orElse(null);
        if (job != null) {
            Admission all = admitLocal(
                    spec, options, TcpRendezvous.join(job, options.name(), options.members(), "host", config));
            return new Admission(spec, all.config(), all.plan(), all.rendezvous(), all.device(), 1, false);
        }
        return admitLocal(
                spec,
                options,
                LocalRendezvous.create(1, config.getDuration("rendezvous.timeout"))
                        .get(0));
    }

    /** Admits one of the ranks of this JVM; each calls it on its own thread. */
    public static Admission admitLocal(GroupSpec spec, GroupOptions options, Rendezvous rendezvous) {
        Config config = Settings.load(options);
        byte[] secret = rendezvous
                .allGather(Handshake.newSecret().getBytes(StandardCharsets.UTF_8))
                .get(0);
        config = config.withValue("secret", ConfigValueFactory.fromAnyRef(new String(secret, StandardCharsets.UTF_8)));
        DeviceProvider provider = provider(config.getString("device"));
        int count = provider.count();
        int index = rendezvous.rank() % count;
        int sharing = (rendezvous.ranks() - index + count - 1) / count;
        Plan plan = plan(spec, config, rendezvous.ranks());
        return new Admission(spec, config, plan, rendezvous, provider.open(index, config), sharing, true);
    }

    private static DeviceProvider provider(String name) {
        DeviceProvider chosen = null;
        for (DeviceProvider provider : ServiceLoader.load(DeviceProvider.class)) {
            boolean wanted = name.equals("auto")
                    ? provider.count() > 0 && (chosen == null || chosen.name().equals("cpu"))
                    : provider.name().equals(name);
            chosen = wanted ? provider : chosen;
        }
        if (chosen == null || !chosen.probe().available()) {
            throw new SetupException("device " + name + ": " + (chosen == null ? "no provider" : chosen.probe()));
        }
        return chosen;
    }

    private static Plan plan(GroupSpec spec, Config config, int ranks) {
        List<Integer> hosts = config.getIntList("simulate.hosts");
        List<Site> sites = new ArrayList<>();
        List<List<Integer>> islands = new ArrayList<>();
        for (int size : hosts.isEmpty() ? List.of(ranks) : hosts) {
            int host = islands.size();
            islands.add(
                    IntStream.range(sites.size(), sites.size() + size).boxed().toList());
            IntStream.range(0, size).forEach(i -> sites.add(new Site(host, "host" + host, "127.0.0.1", null)));
        }
        String asked = config.getString("path");
        boolean oneHost = islands.size() == 1;
        if (asked.equals("proxy") && oneHost) {
            islands = IntStream.range(0, ranks).mapToObj(List::of).toList();
        }
        DataPath path = asked.equals("low-latency") || (asked.equals("auto") && spec.maxTokens() <= 256)
                ? DataPath.LOW_LATENCY
                : oneHost && !asked.equals("proxy") ? DataPath.FULL : DataPath.PROXY;
        String transport = config.getString("proxy.transport");
        boolean auto = transport.equals("auto");
        String local = oneHost && islands.size() > 1 ? (auto ? "shm" : transport) : "none";
        String remote = oneHost ? "none" : auto ? "tcp" : transport;
        return new Plan(path, islands, sites, islands.size() > 1 ? "proxy" : "none", local, remote, List.of());
    }
}
