/**
 * Immutable values that describe hosts, RDMA ports, providers and ranks. Discovery and pasted output produce them, and
 * the planner reads them. Start at {@link io.ep4j.internal.cluster.Topology}. This package depends only on ep-api.
 */
@NullMarked
package io.ep4j.internal.cluster;

import org.jspecify.annotations.NullMarked;
