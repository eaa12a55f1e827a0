package io.ep4j.internal.programs;

import com.typesafe.config.Config;
import io.ep4j.GroupOptions;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.ibgda.IbgdaBackend;
import io.ep4j.internal.launch.JobInfo;
import io.ep4j.internal.launch.Launchers;
import io.ep4j.internal.rendezvous.LocalRendezvous;
import io.ep4j.internal.rendezvous.TcpRendezvous;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Rendezvous;
import java.util.List;

/**
 * Gives the contract suite the two internal services that it needs to run as a job of processes. No behaviour is tested
 * through this class.
 */
public final class JobSupport {
    private JobSupport() {}

    /** Joins the launcher's job, which must have this many ranks. The rendezvous stays open until the process exits. */
    public static Rendezvous joinJob(int ranks) {
        Config config = Settings.load(GroupOptions.defaults());
        if (ranks == 1) {
            return LocalRendezvous.create(1, config.getDuration("rendezvous.timeout"))
                    .get(0);
        }
        JobInfo jobInfo = Launchers.detect(config)
                .filter(launched -> launched.ranks() == ranks)
                .orElseThrow(() -> new IllegalArgumentException(
                        "contract.job has " + ranks + " ranks; start that many processes with a launcher"));
        Rendezvous rendezvous = TcpRendezvous.join(jobInfo, "contract", List.of(), Launchers.localHostName(), config);
        // Closing flushes rank 0's last replies, which the other ranks may still be waiting for.
        Runtime.getRuntime().addShutdownHook(new Thread(rendezvous::close));
        return rendezvous;
    }

    /** Says whether NVSHMEM could serve a new group in this process. */
    public static Availability probeIbgda(GroupOptions options) {
        return new IbgdaBackend().probe(Settings.load(options));
    }
}
