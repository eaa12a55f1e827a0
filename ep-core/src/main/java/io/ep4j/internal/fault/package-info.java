/**
 * Finds out which rank is to blame when a group stops, and lets the survivors agree on a smaller group. This is the
 * only failure detector: network backends report lost links to it, and need no liveness protocol of their own.
 *
 * <p>Start at {@link io.ep4j.internal.fault.Watchdog}. The watchdogs of a group talk over a control plane, whose
 * connections no call uses. The package may depend on rendezvous, net and ep-api. It sees the rest of a rank only as a
 * {@link io.ep4j.internal.fault.WatchedRank}.
 */
@NullMarked
package io.ep4j.internal.fault;

import org.jspecify.annotations.NullMarked;
