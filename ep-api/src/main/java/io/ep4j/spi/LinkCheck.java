package io.ep4j.spi;

import io.ep4j.LibraryMade;
import java.time.Duration;

/**
 * Checks a new {@link Network} by sending a 12 KiB put and a signal over every link, in both directions.
 *
 * <p>The puts go through the last outbox and the end of the staging. {@link NetworkBackend.Request} includes room for
 * both, so a backend carries them like any other put.
 *
 * <p>ep4j runs the check after {@link NetworkBackend#connect} returns, unless the check has already passed. A backend
 * runs the check itself only to choose the timeout, or to try another configuration when the check fails.
 */
@LibraryMade
public interface LinkCheck {
    /**
     * Runs the check on a network that has carried no put yet. Every rank of the group must call it.
     *
     * @throws io.ep4j.SetupException on every rank, with the same text, which names both ends of a failed link
     */
    void run(Network network, Duration timeout);
}
