/**
 * The facade. Start at {@link io.ep4j.ExpertGroup}: open one from a {@link io.ep4j.GroupSpec}, dispatch tokens to their
 * experts' ranks, and combine the results.
 */
@NullMarked
package io.ep4j;

import org.jspecify.annotations.NullMarked;
