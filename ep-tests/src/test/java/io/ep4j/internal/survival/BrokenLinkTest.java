package io.ep4j.internal.survival;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.ep4j.ExpertGroup;
import io.ep4j.Fault;
import io.ep4j.GroupFailedException;
import io.ep4j.GroupOptions;
import io.ep4j.LocalGroup;
import io.ep4j.SetupException;
import io.ep4j.internal.programs.Programs;
import io.ep4j.internal.proxy.shm.ShmProvider;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Transport;
import io.ep4j.spi.TransportProvider;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The link that carries the rows between ranks 1 and 3 fails, as an RDMA port can, while all ranks still answer. */
@Timeout(120)
class BrokenLinkTest {
    private static volatile boolean broken;
    private static volatile boolean reported;

    @ParameterizedTest
    @CsvSource({"proxy, false, true", "low-latency, true, true", "low-latency, false, false"})
    void bothEndsAreNamedAndAShrinkReconnectsOrDropsOne(String path, String reports, String heals, @TempDir Path folder)
            throws IOException, InterruptedException {
        Path services = Files.createDirectories(folder.resolve("META-INF/services"));
        Files.writeString(services.resolve(TransportProvider.class.getName()), LossyProvider.class.getName());
        List<String> command = new ArrayList<>(Programs.java(Programs.CLASS_PATH + ":" + folder));
        command.addAll(List.of(BrokenLinkTest.class.getName(), path, reports, heals));
        Programs.ProcessResult processResult = Programs.run(folder, Duration.ofSeconds(100), command);
        assertThat(processResult.status()).as(processResult.output()).isZero();
    }

    /** Runs one case, in a JVM that has the lossy transport on its class path. */
    public static void main(String[] arguments) {
        reported = Boolean.parseBoolean(arguments[1]);
        boolean heals = Boolean.parseBoolean(arguments[2]);
        GroupOptions options = GroupOptions.defaults()
                .with("device", "cpu")
                .with("path", arguments[0])
                .with("simulate.hosts", "2,2")
                .with("proxy.transport", "lossy")
                .with("proxy.connect-timeout", "2s");
        try (LocalGroup local = ExpertGroup.openLocal(ExactLayer.SPEC, 4, options)) {
            broken = true;
            assertThat(local.map(BrokenLinkTest::fault)).allSatisfy(fault -> {
                assertThat(fault.kind()).as("%s", fault).isEqualTo(Fault.Kind.LINK);
                assertThat(fault.culprits()).extracting(Fault.Peer::rank).containsExactly(1, 3);
            });
            broken = !heals;
            assertThat(local.map(BrokenLinkTest::shrinkAndStep))
                    .isEqualTo(heals ? List.of("4", "4", "4", "4") : List.of("3", "3", "3", "dropped"));
        }
    }

    private static Fault fault(ExpertGroup rank) {
        rank.setTimeout(Duration.ofMillis(500));
        return catchThrowableOfType(GroupFailedException.class, () -> new ExactLayer(rank).step(call -> {}))
                .fault()
                .orElseThrow();
    }

    private static String shrinkAndStep(ExpertGroup rank) {
        try (ExpertGroup next = rank.shrink().group()) {
            next.setTimeout(Duration.ofSeconds(30));
            next.setPlacement(
                    next.placement().completed(next.spec(), next.load().tokensPerExpert()));
            new ExactLayer(next).step(call -> {});
            return Integer.toString(next.ranks());
        } catch (SetupException e) {
            assertThat(e).hasMessageContaining("its link is still down");
            return "dropped";
        }
    }

    /** The transport shm, changed to lose the puts between ranks 1 and 3, either silently or with a report. */
    public static final class LossyProvider implements TransportProvider {
        @Override
        public String name() {
            return "lossy";
        }

        @Override
        public Availability probe() {
            return Availability.yes();
        }

        @Override
        public Transport open(Transport.Request request) {
            return new LossyTransport(request, new ShmProvider().open(request));
        }
    }

    private record LossyTransport(Transport.Request request, Transport working) implements Transport {
        @Override
        public byte[] address() {
            return working.address();
        }

        @Override
        public void connect(List<byte[]> addresses) {
            working.connect(addresses);
        }

        @Override
        public void put(int peer, long source, long destination, long bytes, long signalOffset, long signalValue) {
            if (!broken || request.rank() * peer != 3) {
                working.put(peer, source, destination, bytes, signalOffset, signalValue);
            } else if (reported) {
                request.faults().linkLost(peer, "its port went down", null);
            }
        }

        @Override
        public int pending(int peer) {
            return 0;
        }

        @Override
        public boolean progress() {
            return false;
        }

        @Override
        public void close() {
            working.close();
        }
    }
}
