package io.ep4j.internal.network;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.internal.programs.Programs;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * Runs {@link SoftRoceGuest} in an emulated VM whose kernel has RDMA devices. Booting is slow, so there is only one
 * test.
 */
class SoftRoceTest {
    @Test
    void ucxCarriesALayerOverVerbsOnTheRoutableGid(@TempDir Path folder) throws Exception {
        Programs.require(
                folder,
                "x86-64 Debian with UCX and the packages that tools/softroce-vm lists",
                "ls tools/softroce-vm && [[ $(uname -m) == x86_64 ]] && dpkg -s libucx-dev qemu-system-x86 busybox-static kmod iproute2 "
                        + "ibverbs-providers ibverbs-utils perftest >/dev/null && command -v qemu-system-x86_64");
        List<String> command = new ArrayList<>(List.of("tools/softroce-vm"));
        command.addAll(Programs.java(Programs.CLASS_PATH));
        // The guest can write only to its own /tmp and the project.
        command.addAll(List.of("-Dorg.bytedeco.javacpp.cachedir=/tmp/native", SoftRoceGuest.class.getName()));
        Programs.ProcessResult processResult = Programs.run(folder, Duration.ofMinutes(8), command);
        System.out.print(processResult.output());
        assertThat(processResult.status()).as(processResult.output()).isZero();
        assertThat(processResult.output()).contains(SoftRoceGuest.PASSED);
    }
}
