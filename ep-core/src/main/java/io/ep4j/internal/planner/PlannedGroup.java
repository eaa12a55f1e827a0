package io.ep4j.internal.planner;

import com.typesafe.config.Config;
import io.ep4j.GroupSpec;
import io.ep4j.internal.cluster.ProviderInfo;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.layout.Capacity;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.topology.Finding;
import io.ep4j.topology.Plan;
import io.ep4j.topology.RowCapacity;
import java.util.List;

/**
 * What the planner has decided for a topology.
 *
 * @param peerBackend the name of the backend that maps peer memory; empty if none can run, in which case every island
 *     has one rank
 */
public record PlannedGroup(Topology topology, Plan plan, String peerBackend) {
    public PlannedGroup withFindings(List<Finding> findings) {
        return new PlannedGroup(topology, plan.withFindings(findings), peerBackend);
    }

    /** Returns this group with the spec's capacity in its plan. */
    public PlannedGroup withCapacity(GroupSpec spec, Config config) {
        if (spec.experts() == 0) {
            return this;
        }
        Capacity actual = layout(spec, config).capacity();
        GroupSpec unlimited = spec.toBuilder().maxReceivedRows(Long.MAX_VALUE).build();
        Capacity worstCase = new Capacity(unlimited, actual.ranks(), actual.decodeTokens());
        List<RowCapacity> capacity = spec.layouts().stream()
                .map(layout -> new RowCapacity(layout, actual.rows(layout), worstCase.rows(layout)))
                .toList();
        return new PlannedGroup(topology, plan.withCapacity(capacity), peerBackend);
    }

    /** Returns the memory layout of a group with this plan. */
    public GroupLayout layout(GroupSpec spec, Config config) {
        return GroupLayout.of(spec, plan.path(), plan.islands(), topology.deviceKind(), config);
    }

    /** Returns what the plan's network backend has declared. For a group of one island, the result has no traits. */
    public ProviderInfo networkBackend() {
        return topology.member(0).providers().find(ProviderInfo.Kind.NETWORK_BACKEND, plan.networkBackend());
    }
}
