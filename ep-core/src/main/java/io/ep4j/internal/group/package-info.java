/**
 * Implements the facade. It assembles a rank from its plan, and owns the rank's memory and call queues. Start at {@link
 * io.ep4j.internal.group.GroupEngine}. This is the top of the engine, and may use every other package of ep-core.
 */
@NullMarked
package io.ep4j.internal.group;

import org.jspecify.annotations.NullMarked;
