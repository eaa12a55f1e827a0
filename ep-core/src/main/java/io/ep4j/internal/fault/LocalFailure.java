package io.ep4j.internal.fault;

import io.ep4j.internal.abi.CallKind;

/** What a rank has found by itself that must end its group, before it is known who is to blame. */
public sealed interface LocalFailure {
    /** The network has lost a link for good. */
    record LinkLost(int peer, String cause) implements LocalFailure {}

    /** A kernel gave up by its own clock, which runs out only if this JVM did not end the wait first. */
    record TimedOut() implements LocalFailure {}

    /** A peer announced another kind of call. */
    record CallsDiffer(Stall own, int peer, CallKind theirs) implements LocalFailure {}

    /** A peer's count or place was out of range. */
    record Corrupt(int peer, String where) implements LocalFailure {}
}
