package io.ep4j.internal.preflight;

import io.ep4j.SetupException;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.cluster.Member;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.discovery.Addresses;
import io.ep4j.internal.planner.Wiring;
import io.ep4j.internal.preflight.Facts.View;
import io.ep4j.internal.text.Words;
import io.ep4j.topology.Finding;
import io.ep4j.topology.Gpu;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;

/** Gives each rank its GPU and its address, alike on every rank. */
final class Seating {

    private final Census census;
    private final Topology topology;
    private final Map<String, List<Integer>> ranksOnGpu = new LinkedHashMap<>();

    /** Seats the ranks; {@code sharing} says whether two may use one GPU. */
    Seating(Census census, boolean sharing) {
        this.census = census;
        boolean oneHost =
                census.views().stream().map(view -> view.host().id()).distinct().count() == 1;
        List<Member> members = new ArrayList<>();
        Map<String, Integer> earlier = new HashMap<>();
        for (View view : census.views()) {
            int rank = members.size();
            int gpu = gpu(rank, view.host(), earlier);
            members.add(new Member(view.host(), gpu, address(rank, oneHost), view.rules(), view.offers()));
            if (gpu >= 0) {
                ranksOnGpu
                        .computeIfAbsent(members.get(rank).ownGpu().uuid(), uuid -> new ArrayList<>())
                        .add(rank);
            }
        }
        topology = new Topology(census.views().get(0).deviceKind(), members);
        List<String> shared = ranksOnGpu.entrySet().stream()
                .filter(gpu -> gpu.getValue().size() > 1)
                .map(gpu -> Words.ranks(gpu.getValue()) + " are on the same GPU, " + gpu.getKey() + " of "
                        + members.get(gpu.getValue().get(0)).host().name())
                .toList();
        if (!sharing && !shared.isEmpty()) {
            throw new SetupException(
                    Words.some(shared, "; ") + "; start one rank for each GPU, check CUDA_VISIBLE_DEVICES"
                            + " and device-index, or set allow-shared-gpu = true");
        }
    }

    Topology topology() {
        return topology;
    }

    /** Returns the index by which a rank opens its device. */
    int ordinal(int rank) {
        Member member = topology.member(rank);
        return member.hasGpu() ? member.ownGpu().ordinal() : 0;
    }

    /** Returns the ranks whose device memory is the same as this one's: its GPU's, or its machine's. */
    List<Integer> sharers(int rank) {
        Member member = topology.member(rank);
        return member.hasGpu() ? ranksOnGpu.getOrDefault(member.ownGpu().uuid(), List.of()) : onMachine(rank);
    }

    List<Integer> onMachine(int rank) {
        String machine = topology.member(rank).host().machine();
        return IntStream.range(0, topology.ranks())
                .filter(other -> topology.member(other).host().machine().equals(machine))
                .boxed()
                .toList();
    }

    boolean sameProcess(int rank, int other) {
        return census.facts()
                .get(rank)
                .process()
                .equals(census.facts().get(other).process());
    }

    /** Warns of GPUs that some rank can see and none uses. */
    List<Finding> unusedGpus() {
        Set<String> unused = new LinkedHashSet<>();
        for (Member member : topology.members()) {
            List<Gpu> gpus = member.host().survey().gpus();
            for (int i = 0; i < gpus.size(); i++) {
                if (gpus.get(i).ordinal() >= 0
                        && !ranksOnGpu.containsKey(gpus.get(i).uuid())) {
                    unused.add("GPU " + i + " of " + member.host().name());
                }
            }
        }
        return unused.isEmpty()
                ? List.of()
                : List.of(Finding.warning(
                        "no rank uses " + Words.some(unused, ", "),
                        "start one rank for each GPU, or hide the others with CUDA_VISIBLE_DEVICES"));
    }

    private int gpu(int rank, Host host, Map<String, Integer> earlier) {
        List<Gpu> all = host.survey().gpus();
        List<Gpu> visible = all.stream()
                .filter(gpu -> gpu.ordinal() >= 0)
                .sorted(Comparator.comparingInt(Gpu::ordinal))
                .toList();
        if (visible.isEmpty()) {
            return -1;
        }
        Facts facts = census.facts().get(rank);
        int position = earlier.merge(visible.get(0).uuid(), 1, Integer::sum) - 1;
        int index = facts.deviceIndex() >= 0
                ? facts.deviceIndex()
                : (facts.localRank() >= 0 ? facts.localRank() : position) % visible.size();
        if (index >= visible.size()) {
            throw new SetupException("rank " + rank + " was given GPU " + index + ", but sees only "
                    + Words.count(visible.size(), "GPU") + "; check device-index and CUDA_VISIBLE_DEVICES");
        }
        Gpu gpu = visible.get(index);
        if (gpu.computeCapability() > 0 && gpu.computeCapability() < Wiring.OLDEST_GPU) {
            throw new SetupException(
                    "rank " + rank + "'s GPU, " + gpu.name() + ", is too old: it is sm_" + gpu.computeCapability()
                            + " and the kernels need sm_" + Wiring.OLDEST_GPU + "; use another, or set device = cpu");
        }
        return all.indexOf(gpu);
    }

    private String address(int rank, boolean oneHost) {
        Facts facts = census.facts().get(rank);
        if (oneHost) {
            return Addresses.LOOPBACK;
        }
        if (!Addresses.isLoopback(facts.address())) {
            return facts.address();
        }
        // The coordinator's host often resolves its own name to loopback. The other hosts know where it really is.
        return census.facts().stream()
                .map(Facts::hubAddress)
                .filter(address -> !address.isEmpty() && !Addresses.isLoopback(address))
                .findFirst()
                .orElse(facts.address());
    }
}
