/** Which rank holds which expert: the arithmetic of slots, the rules for a table, and the balancer. Plain functions. */
@NullMarked
package io.ep4j.internal.placement;

import org.jspecify.annotations.NullMarked;
