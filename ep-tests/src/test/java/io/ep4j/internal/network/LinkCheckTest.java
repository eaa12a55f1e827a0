package io.ep4j.internal.network;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.LocalGroup;
import io.ep4j.SetupException;
import io.ep4j.internal.network.SocketBackend.Defect;
import io.ep4j.internal.programs.Programs;
import io.ep4j.spi.Backend;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** An outside backend gets its connections from the SPI, and its links are checked although it has no code for that. */
class LinkCheckTest {
    private static final int RANKS = 4;

    @Test
    void anOutsideBackendOpensOnlyIfEveryLinkWorks(@TempDir Path folder) throws Exception {
        Path services = Files.createDirectories(folder.resolve("META-INF/services"));
        Files.writeString(services.resolve(Backend.class.getName()), SocketBackend.class.getName());
        List<String> command = new ArrayList<>(Programs.java(Programs.CLASS_PATH + ":" + folder));
        command.add(LinkCheckTest.class.getName());
        Programs.ProcessResult result = Programs.run(folder, Duration.ofMinutes(2), command);
        assertThat(result.status()).as(result.output()).isZero();
    }

    /** Runs the cases, in a JVM that has the backend registered. */
    public static void main(String[] arguments) {
        try (LocalGroup group = open(Defect.NONE, "30s")) {
            assertThat(group.map(rank -> {
                        rank.collectives().barrier();
                        return rank.plan().network();
                    }))
                    .hasSize(RANKS)
                    .containsOnly("sockets");
        }
        assertOpenFails(Defect.TRUNCATES_PUTS, 2, 1, "the signal of rank 1's test put arrived without its bytes");
        assertOpenFails(Defect.DROPS_PUTS, 2, 1, "no test put came from rank 1 within 11000 ms");
        // Rank 2 also misses a put, but the backend's own report is the better explanation.
        assertOpenFails(Defect.REPORTS_LOSS, 1, 2, "the cable was pulled");
        assertThatThrownBy(() -> open(Defect.DRAINS_ON_STREAM, "1s").close())
                .isInstanceOf(SetupException.class)
                .hasMessageStartingWith("rank 1 could not serve the spec's kernelChannels: backend sockets declares");
    }

    private static void assertOpenFails(Defect defect, int reporter, int peer, String cause) {
        assertThatThrownBy(() -> open(defect, "1s").close())
                .isInstanceOf(SetupException.class)
                .hasMessageStartingWith("rank " + reporter + " could not use its links: the sockets link between rank "
                        + reporter + " (")
                .hasMessageContainingAll(") and rank " + peer + " (", ") failed: " + cause)
                .hasMessageNotContainingAny("rank 0", "rank 3");
    }

    private static LocalGroup open(Defect defect, String timeout) {
        SocketBackend.defect = defect;
        GroupOptions options = GroupOptions.defaults()
                .with("device", "cpu")
                .with("simulate.hosts", "1,1,1,1")
                .with("network.backend", "sockets")
                .with("timeout", timeout);
        GroupSpec spec =
                GroupSpec.builder().channelBytes(8).kernelChannels(true).build();
        return ExpertGroup.openLocal(spec, RANKS, options);
    }
}
