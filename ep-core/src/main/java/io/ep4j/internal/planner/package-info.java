/**
 * Turns a topology, a spec and a config into a plan. Everything here is a pure function, so every rank gets the same
 * plan, and {@code ep plan} can plan a cluster that is not there. No class names a backend or a transport: the planner
 * works from what providers declare through {@link io.ep4j.spi.LinkProvider}. Start at {@link
 * io.ep4j.internal.planner.Planner}. This package depends only on {@code cluster} and on ep-api.
 */
@NullMarked
package io.ep4j.internal.planner;

import org.jspecify.annotations.NullMarked;
