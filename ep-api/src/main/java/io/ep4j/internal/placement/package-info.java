/**
 * Which rank holds which expert: the arithmetic of expert slots, the checks of a placement, and two balancers. These
 * are pure functions. Start at {@link io.ep4j.internal.placement.Balancer}, which makes a placement from nothing, or at
 * {@link io.ep4j.internal.placement.Rebalancer}, which changes one. This package depends on the facade's values and on
 * the text package.
 */
@NullMarked
package io.ep4j.internal.placement;

import org.jspecify.annotations.NullMarked;
