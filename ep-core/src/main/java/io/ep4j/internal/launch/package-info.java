/** Learns which rank of which job this process is. Start at {@link io.ep4j.internal.launch.Launchers}. */
@NullMarked
package io.ep4j.internal.launch;

import org.jspecify.annotations.NullMarked;
