/** What a cluster looks like, and the plan made for it, as immutable values. Start at {@link io.ep4j.topology.Plan}. */
@NullMarked
package io.ep4j.topology;

import org.jspecify.annotations.NullMarked;
