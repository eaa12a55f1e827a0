package io.ep4j.internal.group;

import com.google.inject.Inject;
import io.ep4j.BadCallException;
import io.ep4j.BadConfigException;
import io.ep4j.Channel;
import io.ep4j.Collectives;
import io.ep4j.DataType;
import io.ep4j.ExpertGroup;
import io.ep4j.ExpertLayer;
import io.ep4j.ExpertPlacement;
import io.ep4j.Footprint;
import io.ep4j.GroupSpec;
import io.ep4j.Grown;
import io.ep4j.Joiners;
import io.ep4j.Lane;
import io.ep4j.Load;
import io.ep4j.Metric;
import io.ep4j.RoutingHandle;
import io.ep4j.Shrunk;
import io.ep4j.Tensor;
import io.ep4j.internal.channels.GroupChannels;
import io.ep4j.internal.dispatch.SavedRouting;
import io.ep4j.internal.fault.Watchdog;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.monitor.RankMetrics;
import io.ep4j.internal.placement.EvenRanges;
import io.ep4j.internal.preflight.RankContext;
import io.ep4j.internal.runtime.CallQueue;
import io.ep4j.internal.runtime.FailureState;
import io.ep4j.internal.runtime.RemotePeers;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.topology.Plan;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.TreeSet;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** One rank's {@link ExpertGroup}. Its {@link GroupLifecycle} owns the call queues, memory, network and watchdog. */
public final class RankGroup extends ForwardingLane implements ExpertGroup {
    private final RankContext context;
    private final GroupLayout groupLayout;
    private final CallQueues queues;
    private final PlacementState placementState;
    private final @Nullable RemotePeers remotePeers;
    private final List<CallQueue> allQueues;
    private final GroupLifecycle lifecycle;
    private final GroupLayers layers;
    private final FailureState failure;
    private final ResourceStack resources;
    private final Watchdog watchdog;
    private final List<Memory> viewable;
    private final RankMetrics metrics;
    private volatile int firstExpert;

    /** Is made by the first poll for joiners. */
    private volatile @Nullable Growth growth;

    @Inject
    RankGroup(QueueAllocator allocator, CallQueues queues, PlacementState placementState, Watchdog watchdog) {
        super(queues.lanes().get(0));
        this.queues = queues;
        this.placementState = placementState;
        this.watchdog = watchdog;
        context = allocator.context();
        groupLayout = allocator.layout();
        remotePeers = allocator.remotePeers();
        failure = allocator.failure();
        resources = allocator.resources();
        viewable = allocator.viewable();
        lifecycle = new GroupLifecycle(allocator, queues, placementState, watchdog);
        layers = new GroupLayers(context, queues.lanes(), lifecycle, placementState);
        firstExpert = new EvenRanges(context.spec().experts(), context.plan().ranks())
                .first(context.rendezvous().rank());
        metrics = resources.own(new RankMetrics(
                failure.monitor(),
                context.plan(),
                peer -> remotePeers == null ? null : remotePeers.counters(peer),
                placementState::waitNanos));
        allQueues = queues.all();
    }

    @Override
    public int rank() {
        return context.rendezvous().rank();
    }

    @Override
    public int ranks() {
        return groupLayout.islands.ranks();
    }

    @Override
    public GroupSpec spec() {
        return context.spec();
    }

    @Override
    public Plan plan() {
        return context.plan();
    }

    @Override
    public Footprint footprint() {
        return groupLayout.footprint();
    }

    @Override
    public int firstExpert() {
        return firstExpert;
    }

    @Override
    public int localExperts() {
        return groupLayout.capacity.localExperts(rank());
    }

    @Override
    public ExpertPlacement placement() {
        return placementState.placement();
    }

    @Override
    public void setPlacement(ExpertPlacement placement) {
        setPlacement(placementState, placement);
    }

    void setPlacement(PlacementState state, ExpertPlacement placement) {
        requireUncaptured("setPlacement()");
        barrier();
        lifecycle.overRendezvous(() -> {
            state.change(placement);
            // A rank that continued now would start kernels that wait for its peers. A peer on the same GPU that is
            // still waiting for the GPU to be idle would then never finish.
            return context.rendezvous().allGather(new byte[0]);
        });
    }

    private void requireUncaptured(String call) {
        queues.lanes().forEach(lane -> lane.queueStream().requireUncaptured(call));
    }

    /** Waits for all ranks in a collective, so that a rank that does not come is reported like any other fault. */
    void barrier() {
        queues.collectives().barrier();
        firstLane.synchronize();
        queues.collectives().throwIfFailed();
    }

    /** Sums a tensor over all ranks in place, and waits for the sums. */
    void allReduceAndWait(Tensor tensor) {
        queues.collectives().allReduce(tensor, tensor);
        firstLane.synchronize();
        queues.collectives().poll();
    }

    /** Waits until no kernel of this rank is running. */
    void awaitIdle() {
        allQueues.forEach(CallQueue::awaitIdle);
    }

    @Override
    public Load load() {
        return load(placementState);
    }

    Load load(PlacementState state) {
        return lifecycle.callWhileOpen(state::load);
    }

    @Override
    public ExpertLayer newLayer(int experts, int topK, int hidden) {
        return allocating(
                "newLayer()",
                () -> layers.add(this, RankLayer.shapeOf(rank(), groupLayout.capacity, experts, topK, hidden)));
    }

    /** Runs a call that allocates on the device, which a graph capture does not allow. */
    private <T> T allocating(String call, Supplier<T> allocation) {
        return lifecycle.callWhileOpen(() -> {
            firstLane.queueStream().requireUncaptured(call);
            return allocation.get();
        });
    }

    @Override
    public List<Metric> metrics() {
        return metrics.list();
    }

    @Override
    public RoutingHandle newHandle() {
        Memory memory = allocating(
                "newHandle()", () -> resources.own(lifecycle.tensors.newMemory(groupLayout.borrowedHandle.bytes)));
        Tensor bytes =
                Tensor.ofAddress(memory.address(), device().id(), DataType.UINT8, groupLayout.borrowedHandle.bytes);
        return new SavedRouting(groupLayout, bytes, () -> free(memory));
    }

    @Override
    public RoutingHandle handleIn(Tensor memory) {
        return firstLane.handleIn(memory);
    }

    @Override
    public long handleBytes() {
        return firstLane.handleBytes();
    }

    private void free(Memory memory) {
        lifecycle.ifOpen(() -> {
            resources.disown(memory);
            memory.close();
        });
    }

    /**
     * Returns further references to the memory behind the batches' tensors and the channel window. That memory stays
     * mapped until the caller has closed these, whatever happens to the group. Staging that a network maps itself is
     * not among them: NVSHMEM's stays in its heap for the life of the process.
     */
    public List<Memory> holdViewedMemory() {
        return lifecycle.callWhileOpen(() -> viewable.stream()
                .map(memory -> device().attach(memory.export()))
                .toList());
    }

    @Override
    public Collectives collectives() {
        return queues.collectives();
    }

    @Override
    public Lane lane(int index) {
        if (index < 0 || index >= queues.lanes().size()) {
            throw new BadCallException("rank " + rank() + ": there is no lane " + index + ", as the group has "
                    + queues.lanes().size() + "; raise the spec's lanes");
        }
        return queues.lanes().get(index);
    }

    @Override
    public Device device() {
        return context.device();
    }

    @Override
    public Tensor allocate(DataType type, long... shape) {
        return allocating("allocate()", () -> lifecycle.tensors.allocate(type, shape));
    }

    @Override
    public Tensor window() {
        return channels().window();
    }

    @Override
    public Channel channel(int peer) {
        return channels().to(peer);
    }

    @Override
    public long kernelChannelsAddress() {
        if (!spec().kernelChannels()) {
            throw new IllegalStateException("rank " + rank()
                    + ": the group was not opened for channels in a caller's kernels; set the spec's kernelChannels");
        }
        return channels().address();
    }

    @Override
    public long networkRowBytes() {
        return remotePeers == null ? 0 : remotePeers.rowBytes();
    }

    @Override
    public void check() {
        allQueues.forEach(CallQueue::check);
    }

    @Override
    public void poll() {
        allQueues.forEach(CallQueue::poll);
    }

    @Override
    public Duration timeout() {
        return failure.timeout();
    }

    @Override
    public void setTimeout(Duration timeout) {
        if (timeout.compareTo(Duration.ofMillis(1)) < 0 || timeout.compareTo(Duration.ofDays(365)) > 0) {
            throw new BadConfigException("rank " + rank() + ": the timeout is " + timeout + "; give 1 ms to 365 days");
        }
        failure.setTimeout(timeout);
    }

    @Override
    public void abort(String reason) {
        failure.end("rank " + rank() + ": the group was aborted: " + reason, null);
    }

    @Override
    public int generation() {
        return context.config().getInt("rendezvous.generation");
    }

    @Override
    public Shrunk shrink() {
        return shrink(IntStream.range(0, ranks()).boxed().toList());
    }

    @Override
    public Shrunk shrink(Collection<Integer> survivors) {
        if (survivors == null
                || survivors.stream().anyMatch(rank -> rank == null || rank < 0 || rank >= ranks())
                || !survivors.contains(rank())) {
            throw new BadCallException("rank " + rank() + ": shrink got the survivors " + survivors
                    + "; name ranks from 0 to " + (ranks() - 1) + ", this rank among them");
        }
        List<Long> lastLoad = lifecycle.beginShrink(List.copyOf(new TreeSet<>(survivors)));
        try {
            ShrunkGroup.Survivor own = new ShrunkGroup.Survivor(placement().expertsOn(rank()), lastLoad);
            ShrunkGroup shrunk = watchdog.shrink(
                    (members, rendezvous) -> ShrunkGroup.open(context, name(), own, members, rendezvous));
            shrunk.group().takeOverFrom(this);
            return shrunk;
        } finally {
            lifecycle.endShrink();
        }
    }

    @Override
    public Joiners pollJoiners() {
        return growth("pollJoiners()").poll();
    }

    @Override
    public Optional<Grown> grow() {
        return growth("grow()").grow();
    }

    private Growth growth(String call) {
        requireUncaptured(call);
        Growth made = growth;
        if (made == null) {
            barrier();
            awaitIdle();
            made = lifecycle.overRendezvous(() -> resources.own(new Growth(this, context, resources)));
            growth = made;
        }
        return made;
    }

    RankContext context() {
        return context;
    }

    Watchdog watchdog() {
        return watchdog;
    }

    String name() {
        return failure.monitor().group();
    }

    GroupLayers layers() {
        return layers;
    }

    GroupLifecycle lifecycle() {
        return lifecycle;
    }

    /** Closes the group that this one replaces, and takes its timeout, its device and the caller's tensors. */
    void takeOverFrom(RankGroup old) {
        firstExpert = old.firstExpert;
        setTimeout(old.timeout());
        lifecycle.takeOverFrom(old.lifecycle);
    }

    @Override
    public void close() {
        lifecycle.close();
    }

    private GroupChannels channels() {
        GroupChannels channels = queues.channels();
        if (channels == null) {
            throw new IllegalStateException(
                    "rank " + rank() + ": the group has no channels; set the spec's channelBytes");
        }
        return channels;
    }
}
