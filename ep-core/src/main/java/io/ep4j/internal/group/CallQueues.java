package io.ep4j.internal.group;

import io.ep4j.internal.channels.GroupChannels;
import io.ep4j.internal.collectives.GroupCollectives;
import io.ep4j.internal.dispatch.ExpertLane;
import io.ep4j.internal.runtime.CallQueue;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** All of a rank's call queues. The channels are null unless the spec sets {@code channelBytes}. */
record CallQueues(
        List<ExpertLane> lanes,
        GroupCollectives collectives,
        @Nullable GroupChannels channels) {
    /** Returns the queues in the order of their numbers. */
    List<CallQueue> all() {
        return Stream.<CallQueue>concat(
                        lanes.stream(), Stream.concat(Stream.of(collectives), Stream.ofNullable(channels)))
                .toList();
    }
}
