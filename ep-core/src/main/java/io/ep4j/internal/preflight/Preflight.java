package io.ep4j.internal.preflight;

import com.typesafe.config.Config;
import com.typesafe.config.ConfigValueFactory;
import io.ep4j.BadConfigException;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.SetupException;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.cluster.NicConfig;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.discovery.Addresses;
import io.ep4j.internal.discovery.Environment;
import io.ep4j.internal.launch.JobInfo;
import io.ep4j.internal.launch.Launchers;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.net.Handshake;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.planner.Planner;
import io.ep4j.internal.rendezvous.LocalRendezvous;
import io.ep4j.internal.rendezvous.TcpRendezvous;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Backend;
import io.ep4j.spi.Device;
import io.ep4j.spi.DeviceProvider;
import io.ep4j.spi.NetworkBackend;
import io.ep4j.spi.Rendezvous;
import io.ep4j.topology.Finding;
import io.ep4j.topology.Plan;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Takes a rank from its options to an {@link RankContext}. If it throws, it has closed the rendezvous. */
public final class Preflight {
    private static final Logger LOG = LoggerFactory.getLogger(Preflight.class);

    /** The longest that a rank with a bad config waits for the others, which delays its own error. */
    private static final Duration TELLING_TIMEOUT = Duration.ofSeconds(20);

    private final GroupSpec spec;
    private final GroupOptions options;
    private final Environment around;
    private final Rendezvous rendezvous;
    private final boolean local;
    private final @Nullable JobInfo jobInfo;
    private Config config = Settings.defaults();
    private boolean loaded;
    private @Nullable Device device;

    private Preflight(
            GroupSpec spec,
            GroupOptions options,
            Environment around,
            Rendezvous rendezvous,
            boolean local,
            @Nullable JobInfo jobInfo) {
        this.spec = spec;
        this.options = options;
        this.around = around;
        this.rendezvous = rendezvous;
        this.local = local;
        this.jobInfo = jobInfo;
    }

    /** Admits this process's rank of a job. */
    public static RankContext join(GroupSpec spec, GroupOptions options) {
        return join(spec, options, Environment.current());
    }

    /** Does {@link #join(GroupSpec, GroupOptions)} in these surroundings. */
    public static RankContext join(GroupSpec spec, GroupOptions options, Environment around) {
        Rendezvous callers = options.rendezvous();
        if (callers != null) {
            return new Preflight(spec, options, around, callers, false, null).run();
        }
        Config config;
        try {
            config = Settings.load(options, around.variables());
        } catch (BadConfigException e) {
            throw tellOthers(spec, options, around, e);
        }
        return meet(spec, options, around, config).run();
    }

    /** Joins on what can be read of a bad config, only to give the others its fault in place of a long wait. */
    private static BadConfigException tellOthers(
            GroupSpec spec, GroupOptions options, Environment around, BadConfigException fault) {
        Config usable = Settings.loadIgnoringErrors(options, around.variables());
        if (usable.getDuration("rendezvous.timeout").compareTo(TELLING_TIMEOUT) > 0) {
            usable = usable.withValue("rendezvous.timeout", ConfigValueFactory.fromAnyRef(TELLING_TIMEOUT.toMillis()));
        }
        try {
            Preflight preflight = meet(spec, options, around, usable);
            if (preflight.rendezvous.ranks() > 1) {
                preflight.run().close();
            }
        } catch (BadConfigException shared) {
            return String.valueOf(shared.getMessage()).contains(Format.messageOf(fault)) ? shared : fault;
        } catch (SetupException unmet) {
            fault.addSuppressed(unmet);
        }
        return fault;
    }

    /** Admits a survivor to the group that follows its own, which had these members among its ranks. */
    public static RankContext rejoin(
            RankContext old, String name, List<Integer> members, Rendezvous rendezvous, Environment around) {
        GroupOptions options = GroupOptions.defaults().withName(name).withRendezvous(rendezvous);
        Preflight preflight = new Preflight(old.spec(), options, around, rendezvous, false, null);
        preflight.config = ShrinkConfig.config(old, members);
        preflight.loaded = true;
        return preflight.run();
    }

    private static Preflight meet(GroupSpec spec, GroupOptions options, Environment around, Config config) {
        JobInfo jobInfo = Launchers.detect(config, around.variables(), Launchers::localHostName)
                .orElse(new JobInfo("no launcher", 0, 1, -1, Addresses.LOOPBACK, 0, "", ""));
        LOG.debug("{}", jobInfo);
        Rendezvous rendezvous =
                jobInfo.ranks() == 1 && options.members().stream().allMatch(rank -> rank == 0)
                        ? LocalRendezvous.create(1, config.getDuration("rendezvous.timeout"))
                                .get(0)
                        : TcpRendezvous.join(
                                jobInfo,
                                options.name(),
                                options.members(),
                                around.scanner().name(),
                                config);
        return new Preflight(spec, options, around, rendezvous, false, jobInfo);
    }

    /** Admits one of the ranks of this JVM; each calls it on its own thread. They share GPUs if there are too few. */
    public static RankContext joinLocal(GroupSpec spec, GroupOptions options, Rendezvous rendezvous) {
        return joinLocal(spec, options, rendezvous, Environment.current());
    }

    /** Does {@link #joinLocal(GroupSpec, GroupOptions, Rendezvous)} in these surroundings. */
    public static RankContext joinLocal(
            GroupSpec spec, GroupOptions options, Rendezvous rendezvous, Environment around) {
        return new Preflight(spec, options, around, rendezvous, true, null).run();
    }

    private RankContext run() {
        try {
            return check();
        } catch (RuntimeException | Error e) {
            try (rendezvous) {
                if (device != null) {
                    device.close();
                }
            } catch (RuntimeException second) {
                e.addSuppressed(second);
            }
            throw e;
        }
    }

    private RankContext check() {
        if (local) {
            // All ranks of a JVM have the same config, so each throws the same by itself.
            config = Settings.load(options, around.variables());
            loaded = true;
        }
        ClusterInfo cluster = ClusterInfo.gather(rendezvous, RankInfo.PROTOCOL_VERSION, look());
        DeviceAssignment assignment = new DeviceAssignment(cluster, local || config.getBoolean("allow-shared-gpu"));
        Plan plan = Planner.plan(assignment.topology(), spec, config);
        int me = rendezvous.rank();
        List<MemoryCheck.FreeBytes> free = rendezvous.agree("open its device", () -> open(assignment)).stream()
                .map(bytes -> RecordCodec.decode(bytes, MemoryCheck.FreeBytes.class))
                .toList();
        Device opened = Objects.requireNonNull(device);
        List<Topology> proved = new ArrayList<>(List.of(assignment.topology()));
        try (PeerAccessCheck peerAccessCheck =
                new PeerAccessCheck(rendezvous, opened, assignment, config.getDuration("timeout"))) {
            plan = peerAccessCheck.settle(plan, topology -> {
                proved.set(0, topology);
                return Planner.plan(topology, spec, config);
            });
        }
        List<Finding> findings =
                new ArrayList<>(new MemoryCheck(spec, config, plan, assignment.topology()).check(free));
        Availability started = startNetwork(plan, assignment.topology().deviceKind(), opened, findings);
        if (!started.available()) {
            plan = Planner.plan(proved.get(0), spec, config, started);
            findings = new ArrayList<>(new MemoryCheck(spec, config, plan, assignment.topology()).check(free));
            findings.add(Finding.warning("falling back to the proxy: " + started.reason(), started.fix()));
        }
        cluster.views().stream()
                .flatMap(hostInfo -> hostInfo.findings().stream())
                .distinct()
                .forEach(findings::add);
        if (options.members().isEmpty()
                && options.rendezvous() == null
                && cluster.facts().stream().allMatch(rankInfo -> rankInfo.deviceIndex() < 0)) {
            findings.addAll(assignment.unusedGpus());
        }
        String nonce = cluster.facts().get(0).nonce();
        if (!nonce.isEmpty()
                && rendezvous instanceof TcpRendezvous
                && !plan.sites().stream().allMatch(site -> Addresses.isLoopback(site.address()))) {
            findings.add(Finding.warning(
                    "the job spans hosts and has no secret, so whoever reaches its ports as it starts can join it",
                    "set EP4J_SECRET to the same random text on every rank"));
        }
        plan = plan.withFindings(findings);
        if (me == 0) {
            LOG.info("group '{}' on {}, {}", options.name(), opened.description(), plan.summary());
            plan.findings().stream()
                    .filter(finding -> finding.severity() != Finding.Severity.INFO)
                    .forEach(finding -> LOG.warn("{}", finding));
        }
        List<Integer> island = plan.islands().stream()
                .filter(ranks -> ranks.contains(me))
                .findFirst()
                .orElseThrow();
        return new RankContext(
                spec,
                config.withValue("secret", ConfigValueFactory.fromAnyRef(nonce.isEmpty() ? secret() : nonce)),
                plan,
                rendezvous,
                opened,
                (int) assignment.sharers(me).stream()
                        .filter(rank -> assignment.sameProcess(me, rank))
                        .count(),
                island.stream().allMatch(rank -> assignment.sameProcess(me, rank)));
    }

    /** Only the backend can tell whether it really runs, and only by starting. */
    private Availability startNetwork(Plan plan, String kind, Device opened, List<Finding> findings) {
        for (Backend backend : around.backends()) {
            if (backend instanceof NetworkBackend network && network.name().equals(plan.networkBackend())) {
                long staging = GroupLayout.of(spec, plan.path(), plan.islands(), kind, config)
                        .stagingBytes();
                return network.start(
                        new NetworkBackend.Proposal(rendezvous, plan, opened, config, staging), findings::add);
            }
        }
        return Availability.yes();
    }

    /** Looks around. What goes wrong here becomes a fact like any other, so that every rank hears of it. */
    private RankInfo look() {
        byte[] none = new byte[0];
        try {
            if (!loaded) {
                config = Settings.load(options, around.variables());
            }
            TcpRendezvous tcp = rendezvous instanceof TcpRendezvous it ? it : null;
            // Ranks of a group that is part of the job cannot count the others on their host, but can space themselves.
            int localRank = jobInfo == null
                    ? -1
                    : jobInfo.localRank() >= 0 || options.members().isEmpty() ? jobInfo.localRank() : jobInfo.rank();
            return new RankInfo(
                    RecordCodec.encode(ClusterInfo.terms(spec, config)),
                    local && rendezvous.rank() > 0 ? none : RecordCodec.encode(view()),
                    "",
                    false,
                    around.processId(),
                    config.getInt("device-index"),
                    localRank,
                    local
                            ? Addresses.LOOPBACK
                            : Addresses.choose(config, tcp == null ? null : tcp.localAddress(), around.scanner()),
                    tcp == null ? "" : Addresses.text(tcp.serverAddress()),
                    secret().isEmpty() ? Handshake.newSecret() : "");
        } catch (RuntimeException | LinkageError e) {
            LOG.debug("rank {} failed to examine its host", rendezvous.rank(), e);
            return new RankInfo(
                    none, none, Format.messageOf(e), e instanceof BadConfigException, "", -1, -1, "", "", "");
        }
    }

    private String secret() {
        return jobInfo == null || jobInfo.secret().isEmpty() ? config.getString("secret") : jobInfo.secret();
    }

    private RankInfo.HostInfo view() {
        List<Finding> findings = new ArrayList<>();
        DeviceProvider provider = around.selectDevice(config, findings::add);
        Host host = around.scanner().scan(provider.survey());
        return new RankInfo.HostInfo(
                provider.name(), host, NicConfig.of(config), around.probeProviders(config, host), findings);
    }

    private byte[] open(DeviceAssignment assignment) {
        DeviceProvider provider = around.devices().stream()
                .filter(candidate ->
                        candidate.name().equals(assignment.topology().deviceKind()))
                .findFirst()
                .orElseThrow();
        device = provider.open(assignment.ordinal(rendezvous.rank()), config);
        return RecordCodec.encode(
                new MemoryCheck.FreeBytes(device.freeBytes(), around.scanner().freeBytes()));
    }
}
