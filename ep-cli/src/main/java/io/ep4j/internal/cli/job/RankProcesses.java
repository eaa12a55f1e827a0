package io.ep4j.internal.cli.job;

import io.ep4j.EpException;
import io.ep4j.internal.cli.Main;
import io.ep4j.internal.cli.common.ExitStatus;
import io.ep4j.internal.net.Handshake;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintWriter;
import java.lang.management.ManagementFactory;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/**
 * Runs a command line again in one process for each rank, and ends as they do. A child's standard input is a pipe that
 * only its parent holds, so it ends when the parent does, however that happens.
 */
final class RankProcesses {
    /** How long the rest may take to print their own error after one has failed. */
    private static final Duration AFTER_FAILURE = Duration.ofSeconds(3);

    /** How long the rest may take after one has finished; rank 0 may still be writing a large file. */
    private static final Duration AFTER_SUCCESS = Duration.ofMinutes(10);

    private static final Duration CLEAN_UP = Duration.ofSeconds(10);

    /** What a shell, and so {@link Process}, adds to the number of a fatal signal. */
    private static final int SIGNALLED = 128;

    private final List<String> arguments;
    private final int ranks;
    private final PrintWriter out;
    private final PrintWriter err;
    private final List<Process> processes = new ArrayList<>();
    private final List<Thread> relays = new ArrayList<>();
    private final BlockingQueue<Integer> ended = new LinkedBlockingQueue<>();
    private final Set<String> errorsShown = ConcurrentHashMap.newKeySet();

    RankProcesses(List<String> arguments, int ranks, PrintWriter out, PrintWriter err) {
        this.arguments = arguments;
        this.ranks = ranks;
        this.out = out;
        this.err = err;
    }

    /** Makes this process, a child, stop once its parent has gone. */
    static void exitWithParent() {
        startDaemon("ep-parent-watch", () -> {
            try {
                System.in.transferTo(OutputStream.nullOutputStream());
            } catch (IOException e) {
                // A broken pipe says the same as a closed one.
            }
            Runtime.getRuntime().halt(ExitStatus.FAILED);
        });
    }

    /** Returns the exit status of the first child to fail, or that all are done. */
    int run() {
        try {
            try {
                start();
                return await();
            } finally {
                stop();
            }
        } catch (IOException e) {
            throw new EpException("could not start rank " + processes.size() + ": " + e.getMessage(), e);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new EpException("interrupted while waiting for the ranks' processes", e);
        }
    }

    private void start() throws IOException {
        String coordinator;
        try (ServerSocket free = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            String host = free.getInetAddress().getHostAddress();
            coordinator = (host.contains(":") ? "[" + host + "]" : host) + ":" + free.getLocalPort();
        }
        String secret = Handshake.newSecret();
        for (int rank = 0; rank < ranks; rank++) {
            ProcessBuilder builder = new ProcessBuilder(command(rank, coordinator));
            // Anyone on the machine can read a command line.
            builder.environment().put("EP4J_SECRET", secret);
            Process process = builder.start();
            processes.add(process);
            int number = rank;
            relay(process.inputReader(StandardCharsets.UTF_8), out::println);
            relay(process.errorReader(StandardCharsets.UTF_8), this::showOnce);
            startDaemon("ep-child-watch", () -> {
                process.onExit().join();
                ended.add(number);
            });
        }
    }

    private List<String> command(int rank, String coordinator) {
        List<String> command = new ArrayList<>();
        command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
        // A debugger's agent would fight its parent for the port.
        ManagementFactory.getRuntimeMXBean().getInputArguments().stream()
                .filter(option -> !option.startsWith("-agentlib:"))
                .forEach(command::add);
        command.addAll(List.of("-cp", System.getProperty("java.class.path"), Main.class.getName()));
        command.addAll(List.of(arguments.get(0), JobOptions.SPAWNED));
        for (String setting :
                List.of("rank=" + rank, "ranks=" + ranks, "coordinator=" + coordinator, "allow-shared-gpu=true")) {
            command.addAll(List.of("--set", setting));
        }
        command.addAll(arguments.subList(1, arguments.size()));
        return command;
    }

    private int await() throws InterruptedException {
        // Each of a child's waits is bounded, so the first of them ends by itself.
        Integer rank = ended.take();
        long deadline = System.nanoTime() + AFTER_SUCCESS.toNanos();
        int status = ExitStatus.DONE;
        for (int left = ranks; rank != null; ) {
            int exit = processes.get(rank).exitValue();
            if (exit > SIGNALLED) {
                err.println("ep: the process of rank " + rank + " was ended by signal " + (exit - SIGNALLED)
                        + "; if nobody sent it, see whether the machine ran out of memory");
            }
            if (exit != ExitStatus.DONE && status == ExitStatus.DONE) {
                status = exit == ExitStatus.BAD_USAGE ? exit : ExitStatus.FAILED;
                deadline = System.nanoTime() + AFTER_FAILURE.toNanos();
            }
            if (--left == 0) {
                return status;
            }
            rank = ended.poll(deadline - System.nanoTime(), TimeUnit.NANOSECONDS);
        }
        if (status == ExitStatus.DONE) {
            throw new EpException("some ranks were still running " + AFTER_SUCCESS.toMinutes()
                    + " minutes after the first had finished, and were stopped");
        }
        return status;
    }

    private void stop() throws InterruptedException {
        // Through the handle, which unlike Process leaves the pipes open for the relays to drain.
        processes.forEach(process -> process.toHandle().destroyForcibly());
        long deadline = System.nanoTime() + CLEAN_UP.toNanos();
        for (Process process : processes) {
            process.waitFor(deadline - System.nanoTime(), TimeUnit.NANOSECONDS);
        }
        for (Thread relay : relays) {
            TimeUnit.NANOSECONDS.timedJoin(relay, deadline - System.nanoTime());
        }
    }

    /** Every rank gets the same error, and once is enough. Lines of stack traces differ by what precedes them. */
    private void showOnce(String line) {
        if (line.startsWith("\t") || errorsShown.add(line)) {
            err.println(line);
        }
    }

    private void relay(BufferedReader reader, Consumer<String> sink) {
        relays.add(startDaemon("ep-relay", () -> {
            try (reader) {
                for (String line = reader.readLine(); line != null; line = reader.readLine()) {
                    sink.accept(line);
                }
            } catch (IOException e) {
                err.println("ep: lost the rest of a rank's output: " + e.getMessage());
            }
        }));
    }

    private static Thread startDaemon(String name, Runnable task) {
        Thread thread = new Thread(task, name);
        thread.setDaemon(true);
        thread.start();
        return thread;
    }
}
