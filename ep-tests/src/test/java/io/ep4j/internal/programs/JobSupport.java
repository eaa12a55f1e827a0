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

/** What the contract suite needs of the library's internals to run as a job. No behaviour is tested through it. */
public final class JobSupport {
    private JobSupport() {}

    /** Joins the launcher's job, which must have so many ranks, until this process ends. */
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
        Rendezvous place = TcpRendezvous.join(jobInfo, "contract", List.of(), Launchers.localHostName(), config);
        // Closing lets rank 0's last answers go out.
        Runtime.getRuntime().addShutdownHook(new Thread(place::close));
        return place;
    }

    /** Says whether NVSHMEM could serve a new group in this process. */
    public static Availability probeIbgda(GroupOptions options) {
        return new IbgdaBackend().probe(Settings.load(options));
    }
}
