package io.ep4j.internal.group;

import io.ep4j.internal.channels.GroupChannels;
import io.ep4j.internal.collectives.GroupCollectives;
import org.jspecify.annotations.Nullable;

/** A rank's call queues other than its lanes. The channels are null unless the spec sets {@code channelBytes}. */
record CollectivesAndChannels(
        GroupCollectives collectives, @Nullable GroupChannels channels) {}
