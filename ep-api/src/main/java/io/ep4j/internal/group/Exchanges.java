package io.ep4j.internal.group;

import io.ep4j.internal.protocol.Channels;
import io.ep4j.internal.protocol.GroupCollectives;
import org.jspecify.annotations.Nullable;

/** A rank's endpoints besides its lanes. It has channels only if the spec gives them a window. */
record Exchanges(GroupCollectives collectives, @Nullable Channels channels) {}
