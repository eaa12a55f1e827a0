package io.ep4j.internal.launch;

/**
 * The job that this process belongs to, and this process's rank in it.
 *
 * @param launcher where this information came from, for messages
 * @param localRank the rank's number on its host, or -1 if the launcher does not give one
 * @param host the host on which rank 0 listens
 * @param id a text that distinguishes this job from another job that derived the same port; may be empty
 * @param secret the configured secret, or else the launcher's own job key; may be empty
 */
public record JobInfo(
        String launcher, int rank, int ranks, int localRank, String host, int port, String id, String secret) {
    /** Returns {@code host:port}. */
    public String coordinator() {
        return (host.contains(":") ? "[" + host + "]" : host) + ":" + port;
    }

    @Override
    public String toString() {
        return "rank " + rank + " of " + ranks + " from " + launcher + ", coordinator " + coordinator();
    }
}
