package io.ep4j.internal.group;

import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.net.LinkChecker;
import io.ep4j.internal.preflight.RankContext;
import io.ep4j.internal.runtime.FailureState;
import io.ep4j.spi.Network;
import io.ep4j.spi.NetworkBackend;

/** Opens a rank's links to the ranks of other islands, through the backend that the plan has chosen. */
final class NetworkOpener {
    private NetworkOpener() {}

    /** Returns the network, which the caller owns. Every rank calls this, and all fail alike. */
    static Network open(RankContext context, GroupLayout layout, FailureState failure) {
        NetworkBackend backend = context.networkBackend().orElseThrow();
        int outboxes = layout.channelsIndex() + (context.spec().channelBytes() > 0 ? 1 : 0);
        return new LinkChecker(
                        context.rendezvous(),
                        context.plan(),
                        context.device(),
                        layout.stagingBytes(),
                        outboxes,
                        failure::linkLost)
                .connect(backend, context.config());
    }
}
