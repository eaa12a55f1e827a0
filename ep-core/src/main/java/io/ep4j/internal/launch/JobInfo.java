package io.ep4j.internal.launch;

/**
 * This process's place in a job.
 *
 * @param launcher who said so, for people to read
 * @param localRank the rank's number on its host, or -1 if the launcher does not say
 * @param host where rank 0 listens
 * @param id what tells this job from another that derived the same port; may be empty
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
