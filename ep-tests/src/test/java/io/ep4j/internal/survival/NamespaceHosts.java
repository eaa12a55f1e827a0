package io.ep4j.internal.survival;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.internal.programs.Programs;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;

/**
 * Simulated hosts: network namespaces on a bridge. Moving some of them to a second bridge makes a partition. The
 * bridges are in a namespace too. Each namespace is kept alive by a process that ends with this JVM.
 */
final class NamespaceHosts implements AutoCloseable {
    private final List<Process> holders = new ArrayList<>();

    /** Skips the test where namespaces cannot be made; in CI, fails it. */
    static void require(Path folder) throws IOException, InterruptedException {
        Programs.require(
                folder, "root, iproute2 and nsenter", "type nsenter && unshare --net --uts ip link add type bridge");
    }

    NamespaceHosts(int count) throws IOException, InterruptedException {
        createNamespace("ip link add main up type bridge; ip link add cutoff up type bridge");
        for (int host = 0; host < count; host++) {
            long pid = createNamespace("hostname host" + host + "; ip link set lo up");
            onSwitch("ip link add port" + host + " up master main type veth peer name eth0 netns " + pid);
            run(enter(host), "ip address add " + address(host) + "/24 dev eth0; ip link set eth0 up");
        }
    }

    static String address(int host) {
        return "198.51.100." + (host + 1);
    }

    /** Returns the prefix that runs a command on a host. */
    List<String> enter(int host) {
        return List.of(
                "nsenter", "--net", "--uts", "--target=" + holders.get(host + 1).pid());
    }

    /** Cuts these hosts off from the rest. Packets between the two sides are dropped silently. */
    void cutOff(Collection<Integer> hosts) throws IOException, InterruptedException {
        move(hosts, "cutoff");
    }

    void rejoin(Collection<Integer> hosts) throws IOException, InterruptedException {
        move(hosts, "main");
        for (int host = 0; host < holders.size() - 1; host++) {
            run(enter(host), "ip neighbour flush all");
        }
    }

    private void move(Collection<Integer> hosts, String bridge) throws IOException, InterruptedException {
        onSwitch(String.join(
                "; ",
                hosts.stream()
                        .map(host -> "ip link set port" + host + " master " + bridge)
                        .toList()));
    }

    private void onSwitch(String script) throws IOException, InterruptedException {
        run(enter(-1), script);
    }

    private long createNamespace(String script) throws IOException {
        Process holder = new ProcessBuilder("unshare", "--net", "--uts", "bash", "-ec", script + "; echo up; exec cat")
                .redirectErrorStream(true)
                .start();
        holders.add(holder);
        assertThat(holder.inputReader(StandardCharsets.UTF_8).readLine()).isEqualTo("up");
        return holder.pid();
    }

    private static void run(List<String> prefix, String script) throws IOException, InterruptedException {
        List<String> command = new ArrayList<>(prefix);
        command.addAll(List.of("bash", "-ec", script));
        Process process = new ProcessBuilder(command).redirectErrorStream(true).start();
        String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
        assertThat(process.waitFor()).as("%s: %s", script, output).isZero();
    }

    @Override
    public void close() {
        holders.forEach(Process::destroyForcibly);
    }
}
