package io.ep4j.internal.network;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.ep4j.DispatchOptions;
import io.ep4j.EpException;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestDevice;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import io.ep4j.topology.NicChoice;
import io.ep4j.topology.Plan;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

/** The checks of {@link SoftRoceTest}. On the VM's devices GID 0 is link-local, and GID 1 is routable RoCE v2. */
final class SoftRoceGuest {
    static final String PASSED = "all checks passed";

    /** The largest payload of a RoCE packet. */
    private static final int MTU = 4096;

    private SoftRoceGuest() {}

    public static void main(String[] arguments) throws IOException {
        Target target = new Target(TestDevice.PORTABLE, DataPath.PROXY, "ucx", List.of(1, 1), false);
        Inputs.Stored inputs =
                InputsBuilder.forTarget(target).hidden(2048).tokens(48, 40).build();
        GroupOptions options = target.options(2)
                .with("timeout", "2m")
                .with("proxy.connect-timeout", "2m")
                .with("proxy.ucx.queue-pairs", "2")
                .with("proxy.ucx.traffic-class", "106");

        try (TestGroup testGroup = TestGroup.open(target, TestGroup.spec(target, inputs), 2, options)) {
            Plan plan = testGroup.map(ExpertGroup::plan).get(0);
            assertThat(plan.network()).isEqualTo("ucx");
            assertThat(plan.sites()).allSatisfy(site -> assertThat(site.nic()).isNotNull());
            assertThat(plan.sites()).extracting(site -> site.nic().gidIndex()).containsExactly(1, 1);

            NicChoice nic = plan.sites().get(0).nic();
            long before = sentPackets(nic);
            testGroup.roundTrip(inputs, DispatchOptions.defaults());
            long packets = sentPackets(nic) - before;
            long rowBytes = testGroup.map(ExpertGroup::networkRowBytes).get(0);
            System.out.println(nic + " sent " + packets + " packets for " + rowBytes + " bytes of rank 0's rows");
            assertThat(rowBytes).isGreaterThan(10L * MTU);
            assertThat(packets).isGreaterThanOrEqualTo(rowBytes / MTU);
        }

        GroupOptions pinned = options.with("network.gid-index", "0");
        assertThatThrownBy(() -> TestGroup.open(target, TestGroup.spec(target, inputs), 2, pinned)
                        .close())
                .isInstanceOf(EpException.class)
                .satisfies(error -> System.out.println(error.getMessage()))
                .hasMessageContaining("link-local")
                .hasMessageContaining("the right one is index 1");
        System.out.println(PASSED);
    }

    private static long sentPackets(NicChoice nic) throws IOException {
        Path counters = Path.of("/sys/class/infiniband", nic.device(), "ports", "" + nic.port(), "hw_counters");
        // The kernel would otherwise serve a count up to 10 ms old.
        Files.writeString(counters.resolve("lifespan"), "0");
        return Long.parseLong(Files.readString(counters.resolve("sent_pkts")).strip());
    }
}
