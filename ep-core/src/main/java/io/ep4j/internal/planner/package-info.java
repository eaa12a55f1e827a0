/** Pure functions from a topology, a spec and a config to a plan. Start at {@link io.ep4j.internal.planner.Planner}. */
@NullMarked
package io.ep4j.internal.planner;

import org.jspecify.annotations.NullMarked;
