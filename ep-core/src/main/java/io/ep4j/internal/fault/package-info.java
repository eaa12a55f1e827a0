/**
 * Finds who is to blame when a group stops, and has the survivors agree on who is left. It has connections of its own,
 * which no call uses. Start at {@link io.ep4j.internal.fault.Watchdog}; it knows the lanes only as a {@link
 * io.ep4j.internal.fault.WatchedRank}.
 */
@NullMarked
package io.ep4j.internal.fault;

import org.jspecify.annotations.NullMarked;
