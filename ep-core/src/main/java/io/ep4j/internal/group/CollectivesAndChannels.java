package io.ep4j.internal.group;

import io.ep4j.internal.channels.GroupChannels;
import io.ep4j.internal.collectives.GroupCollectives;
import org.jspecify.annotations.Nullable;

/** A rank's endpoints besides its lanes. It has channels only if the spec gives them a window. */
record CollectivesAndChannels(
        GroupCollectives collectives, @Nullable GroupChannels channels) {}
