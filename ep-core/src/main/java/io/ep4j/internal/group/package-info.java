/**
 * Implements the facade: assembles a group from its plan, and owns its memory and lanes. Start at {@link
 * io.ep4j.internal.group.GroupEngine}.
 */
@NullMarked
package io.ep4j.internal.group;

import org.jspecify.annotations.NullMarked;
