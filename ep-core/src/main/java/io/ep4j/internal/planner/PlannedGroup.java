package io.ep4j.internal.planner;

import io.ep4j.internal.cluster.ProviderInfo;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.topology.Finding;
import io.ep4j.topology.Plan;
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

    /** Returns the declarations of a provider that the plan names. The name {@code none} gives one with no traits. */
    public ProviderInfo provider(ProviderInfo.Kind kind, String name) {
        return topology.member(0).providers().find(kind, name);
    }
}
