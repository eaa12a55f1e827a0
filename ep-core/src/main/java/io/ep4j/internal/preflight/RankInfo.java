package io.ep4j.internal.preflight;

import io.ep4j.internal.cluster.AvailableProviders;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.cluster.NicConfig;
import io.ep4j.topology.Finding;
import java.util.List;

/**
 * What one rank tells the others. The two large parts travel as bytes, since many ranks send the same.
 *
 * @param terms its {@link SharedSettings}
 * @param view its {@link HostInfo}; empty if it failed, or if rank 0 looks for all ranks of this JVM
 * @param error what went wrong as it looked around, or empty
 * @param badConfig whether the error is one of config
 * @param deviceIndex the ordinal that it was given, or -1
 * @param localRank its number on its host, or -1
 * @param serverAddress the address at which it reached rank 0, or empty
 * @param nonce the group's secret if this is rank 0 and the job has none; empty if the job has one
 */
@SuppressWarnings("ArrayRecordComponent") // It is only carried, never compared.
record RankInfo(
        byte[] terms,
        byte[] view,
        String error,
        boolean badConfig,
        String process,
        int deviceIndex,
        int localRank,
        String address,
        String serverAddress,
        String nonce) {
    /** Raise it with any change to what ranks exchange, during set-up or after. It goes first, in a fixed form. */
    static final int PROTOCOL_VERSION = 1;

    /** What all ranks must agree on. */
    record SharedSettings(List<SharedSetting> all) {}

    record SharedSetting(String name, String value) {}

    /** What a rank finds around it. */
    record HostInfo(String deviceKind, Host host, NicConfig rules, AvailableProviders offers, List<Finding> findings) {}
}
