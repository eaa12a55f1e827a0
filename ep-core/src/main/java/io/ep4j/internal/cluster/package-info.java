/** What is known of hosts and ranks, as immutable values. Start at {@link io.ep4j.internal.cluster.Topology}. */
@NullMarked
package io.ep4j.internal.cluster;

import org.jspecify.annotations.NullMarked;
