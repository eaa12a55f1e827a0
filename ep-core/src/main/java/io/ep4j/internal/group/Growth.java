package io.ep4j.internal.group;

import com.typesafe.config.Config;
import io.ep4j.DataType;
import io.ep4j.Grown;
import io.ep4j.Joiners;
import io.ep4j.SetupException;
import io.ep4j.Tensor;
import io.ep4j.internal.discovery.Addresses;
import io.ep4j.internal.discovery.Environment;
import io.ep4j.internal.launch.JobInfo;
import io.ep4j.internal.net.Handshake;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.net.SocketSet;
import io.ep4j.internal.preflight.Preflight;
import io.ep4j.internal.preflight.RankContext;
import io.ep4j.internal.preflight.RegroupConfig;
import io.ep4j.internal.rendezvous.RegroupRendezvous;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Rendezvous;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.slf4j.event.Level;

/**
 * How a running rank takes in joiners. Each poll is an all-reduce of what the ranks know, and every decision follows
 * from its sums, so all ranks start, cancel and finish a {@link GrowthAttempt} in the same poll. There is one attempt at
 * a time.
 *
 * <p>Where ranks are threads that share a GPU, allocating or freeing memory can deadlock with their kernels. A poll
 * then waits for the attempt's thread, so that no kernel runs meanwhile.
 *
 * <p>One thread polls, and any thread may close this.
 */
final class Growth implements AutoCloseable {
    private static final Logger LOG = LoggerFactory.getLogger(Growth.class);

    // The positions of the sums in the all-reduce. The first counts joiners, and the others count ranks.
    private static final int WAITING = 0;
    private static final int ACTIVE = 1;
    private static final int READY = 2;
    private static final int FAILED = 3;
    private static final int SUMS = 4;

    record SetUp(boolean sharesGpu) {}

    /**
     * The joiners that a rank would invite.
     *
     * @param address the address at which they have reached the rank's host
     */
    record Offer(int joiners, String address) {}

    record RendezvousPort(int port, String token) {}

    private final RankGroup group;
    private final RankContext context;
    private final JobInfo job;
    private final boolean sharesGpu;
    private final Memory sumsMemory;
    private final Tensor sumsTensor;
    private final WaitingJoiners waiting;

    private volatile @Nullable GrowthAttempt attempt;
    private volatile boolean closed;

    /** Every rank makes this at the same time, once all have arrived and their streams are idle. */
    Growth(RankGroup group, RankContext context, ResourceStack resources) {
        this.group = group;
        this.context = context;
        Rendezvous rendezvous = context.rendezvous();
        Device device = context.device();
        job = rendezvous.callOnAll("take in joiners", context.joinAddress());
        SetUp own = new SetUp(device.asynchronous() && context.ranksOnDevice() > 1);
        sumsMemory = rendezvous.callOnAll(
                "take in joiners",
                () -> resources.own(device.allocateHost(SUMS * Integer.BYTES, Memory.Sharing.THREADS)));
        sumsTensor = Tensor.ofAddress(sumsMemory.address(), device.id(), DataType.INT32, SUMS);
        sharesGpu = RecordCodec.allGather(rendezvous, SetUp.class, own).stream().anyMatch(SetUp::sharesGpu);
        waiting = new WaitingJoiners(job, group.name(), rendezvous.rank());
    }

    /** Implements {@link ExpertGroup#pollJoiners}. */
    Joiners poll() {
        int[] sums = exchangeSums();
        GrowthAttempt current = attempt;
        if (current != null && sums[READY] == group.ranks()) {
            return new Joiners(sums[WAITING], joinersOf(current));
        }
        if (current != null && sums[ACTIVE] > 0) {
            if (sums[FAILED] > 0) {
                cancel(current);
            }
            return new Joiners(sums[WAITING] + joinersOf(current), 0);
        }
        if (current != null) {
            current.cancel();
            attempt = null;
        }
        if (sums[WAITING] > 0) {
            begin();
        }
        return new Joiners(sums[WAITING], 0);
    }

    /** Implements {@link ExpertGroup#grow}. */
    Optional<Grown> grow() {
        GrowthAttempt current = attempt;
        if (exchangeSums()[READY] < group.ranks() || current == null) {
            return Optional.empty();
        }
        GrownGroup grown;
        try {
            grown = group.watchdog()
                    .watchAllGathers(current.rendezvous, () -> GrownGroup.agree(current.group(), group));
        } catch (SetupException e) {
            LOG.atLevel(group.rank() == 0 ? Level.WARN : Level.DEBUG)
                    .log("the group goes on without its joiners: {}", Format.messageOf(e));
            cancel(current);
            return Optional.empty();
        }
        if (!current.take()) {
            throw new IllegalStateException("rank " + group.rank() + ": the group was closed during grow()");
        }
        return Optional.of(grown.start(group));
    }

    private int joinersOf(GrowthAttempt current) {
        return current.rendezvous.ranks() - group.ranks();
    }

    private int[] exchangeSums() {
        GrowthAttempt current = attempt;
        int[] sums = new int[SUMS];
        sums[WAITING] = waiting.count();
        if (current != null) {
            sums[ACTIVE] = current.isActive() ? 1 : 0;
            sums[READY] = current.isReady() ? 1 : 0;
            sums[FAILED] = current.hasFailed() ? 1 : 0;
        }
        group.lifecycle()
                .whileOpen(() ->
                        sumsMemory.view(0, SUMS * Integer.BYTES).asIntBuffer().put(sums));
        group.allReduceAndWait(sumsTensor);
        group.lifecycle()
                .whileOpen(() ->
                        sumsMemory.view(0, SUMS * Integer.BYTES).asIntBuffer().get(sums));
        return sums;
    }

    /** Starts an attempt with the joiners of the lowest rank that has any. */
    private void begin() {
        List<WaitingJoiners.Connection> joiners = waiting.next();
        String reachedAt = joiners.stream()
                .map(joiner -> Addresses.text(joiner.socket().getLocalAddress()))
                .min(Comparator.comparing(Addresses::isLoopback))
                .orElse("");
        group.awaitIdle();
        List<Offer> offers = group.lifecycle()
                .overRendezvous(() ->
                        RecordCodec.allGather(context.rendezvous(), Offer.class, new Offer(joiners.size(), reachedAt)));
        for (int inviter = 0; inviter < offers.size(); inviter++) {
            if (offers.get(inviter).joiners() > 0) {
                begin(offers.get(inviter), inviter == group.rank() ? joiners : List.of());
                return;
            }
        }
    }

    private void begin(Offer offer, List<WaitingJoiners.Connection> invited) {
        // The ranks of a group on one host know each other by loopback, and a joiner may be on another host.
        String firstAddress = context.plan().sites().get(0).address();
        String host = Addresses.isLoopback(firstAddress) ? offer.address() : firstAddress;
        int ranks = group.ranks() + offer.joiners();
        waiting.remove(invited);
        RegroupRendezvous rendezvous;
        try {
            rendezvous = openRendezvous(host, ranks);
        } catch (RuntimeException e) {
            invited.forEach(joiner -> SocketSet.closeQuietly(joiner.socket()));
            throw e;
        }
        Config config = RegroupConfig.grown(context, offer.joiners(), job.secret(), Environment.current());
        GrowthAttempt started = new GrowthAttempt(
                rendezvous,
                invited,
                () -> GrownGroup.open(
                        Preflight.rejoin(context, group.name(), config, rendezvous, Environment.current()),
                        group.name()));
        attempt = started;
        List<String> settings = RegroupConfig.forJoiners(config);
        for (int index = 0; index < invited.size(); index++) {
            invited.get(index)
                    .invite(new JoinMessages.Invitation(
                            host, rendezvous.port(), rendezvous.token(), group.ranks() + index, ranks, settings));
        }
        if (closed) {
            started.cancel();
        } else if (sharesGpu) {
            started.awaitOpening();
            awaitOtherThreads(started);
        }
    }

    /** Starts the new group's rendezvous server on rank 0, and returns this rank's end. */
    private RegroupRendezvous openRendezvous(String host, int ranks) {
        Duration timeout = RegroupRendezvous.stepTimeout(group.timeout());
        List<RegroupRendezvous> hosted = new ArrayList<>(1);
        Supplier<RendezvousPort> listen = () -> {
            if (group.rank() > 0) {
                return new RendezvousPort(0, "");
            }
            hosted.add(RegroupRendezvous.host(
                    host,
                    context.config().getIntList("network.ports"),
                    new RegroupRendezvous.Member(job.secret(), Handshake.newSecret(), 0, ranks, timeout)));
            return new RendezvousPort(hosted.get(0).port(), hosted.get(0).token());
        };
        try {
            RendezvousPort first = group.lifecycle()
                    .overRendezvous(() ->
                            RecordCodec.agree(context.rendezvous(), "listen for joiners", RendezvousPort.class, listen))
                    .get(0);
            RegroupRendezvous.Member self =
                    new RegroupRendezvous.Member(job.secret(), first.token(), group.rank(), ranks, timeout);
            return hosted.isEmpty() ? RegroupRendezvous.join(host, first.port(), self) : hosted.get(0);
        } catch (RuntimeException e) {
            hosted.forEach(RegroupRendezvous::close);
            throw e;
        }
    }

    private void cancel(GrowthAttempt current) {
        if (sharesGpu) {
            group.awaitIdle();
            awaitOtherRanks();
        }
        current.cancel();
        if (sharesGpu) {
            awaitOtherThreads(current);
        }
    }

    /** Returns once the attempt's thread has the group ready, or has ended, on every rank. */
    private void awaitOtherThreads(GrowthAttempt current) {
        if (!current.isReady()) {
            current.cancel();
            current.awaitEnd(RegroupRendezvous.stepTimeout(group.timeout()));
        }
        awaitOtherRanks();
    }

    private void awaitOtherRanks() {
        group.lifecycle().overRendezvous(() -> context.rendezvous().allGather(new byte[0]));
    }

    /** Waits for the attempt to free its memory, which the group that follows may need. */
    @Override
    public void close() {
        closed = true;
        waiting.close();
        GrowthAttempt current = attempt;
        if (current != null) {
            current.cancel();
            current.awaitEnd(RegroupRendezvous.stepTimeout(group.timeout()));
        }
    }
}
