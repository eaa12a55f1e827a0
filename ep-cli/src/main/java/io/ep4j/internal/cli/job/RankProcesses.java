package io.ep4j.internal.cli.job;

import io.ep4j.EpException;
import io.ep4j.internal.cli.common.CommonOptions;
import io.ep4j.internal.cli.common.ExitStatus;
import io.ep4j.internal.concurrent.Threads;
import io.ep4j.internal.net.Handshake;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/**
 * Implements {@code --spawn processes}: runs the same command line in one child process for each rank, and waits for
 * the children. A child's standard input is a pipe that only the parent holds open. The child exits when that pipe
 * closes, so it exits with the parent even if the parent is killed.
 */
final class RankProcesses {
    /** After one child has failed, how long the others get to print their own errors. */
    private static final Duration WAIT_AFTER_FAILURE = Duration.ofSeconds(3);

    /** After one child has succeeded, how long the others get to finish. Rank 0 may still be writing a large file. */
    private static final Duration WAIT_AFTER_SUCCESS = Duration.ofMinutes(10);

    private static final Duration STOP_TIMEOUT = Duration.ofSeconds(10);

    /** A process that a signal has killed has this exit value plus the signal's number. */
    private static final int SIGNAL_EXIT_BASE = 128;

    private final CommonOptions common;
    private final int ranks;
    private final List<Process> processes = new ArrayList<>();
    private final List<Thread> outputCopiers = new ArrayList<>();
    private final BlockingQueue<Integer> exitedRanks = new LinkedBlockingQueue<>();
    private final Set<String> printedErrors = ConcurrentHashMap.newKeySet();

    RankProcesses(CommonOptions common, int ranks) {
        this.common = common;
        this.ranks = ranks;
    }

    /** Makes this process, which is a child, exit when its parent has exited. */
    static void exitWithParent() {
        Threads.perTask("parent-watch").execute(() -> {
            try {
                System.in.transferTo(OutputStream.nullOutputStream());
            } catch (IOException e) {
                // A broken pipe also means that the parent has exited.
            }
            Runtime.getRuntime().halt(ExitStatus.FAILED);
        });
    }

    /** Runs the children. Returns the exit status of the first child that fails, or {@link ExitStatus#DONE}. */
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

    @SuppressWarnings("FutureReturnValueIgnored") // Adding to an unbounded queue cannot fail.
    private void start() throws IOException {
        String coordinator;
        try (ServerSocket free = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            String host = free.getInetAddress().getHostAddress();
            coordinator = (host.contains(":") ? "[" + host + "]" : host) + ":" + free.getLocalPort();
        }
        String secret = Handshake.newSecret();
        for (int rank = 0; rank < ranks; rank++) {
            ProcessBuilder builder = new ProcessBuilder(command(rank, coordinator));
            // The secret goes in the environment, because every user of the machine can read a command line.
            builder.environment().put("EP4J_SECRET", secret);
            Process process = builder.start();
            processes.add(process);
            int number = rank;
            copyLines(process.inputReader(StandardCharsets.UTF_8), common.out()::println);
            copyLines(process.errorReader(StandardCharsets.UTF_8), this::printErrorOnce);
            process.onExit().thenRun(() -> exitedRanks.add(number));
        }
    }

    private List<String> command(int rank, String coordinator) {
        List<String> command = new ArrayList<>();
        command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
        // Leave out a debugger's agent, which would try to listen on the same port as the parent's.
        ManagementFactory.getRuntimeMXBean().getInputArguments().stream()
                .filter(option -> !option.startsWith("-agentlib:"))
                .forEach(command::add);
        String mainClass = common.mainClass().getName();
        List<String> arguments = common.arguments();
        Collections.addAll(command, "-cp", System.getProperty("java.class.path"), mainClass, arguments.get(0));
        Collections.addAll(command, JobOptions.SPAWNED, "--set", "rank=" + rank, "--set", "ranks=" + ranks);
        Collections.addAll(command, "--set", "coordinator=" + coordinator, "--set", "allow-shared-gpu=true");
        command.addAll(arguments.subList(1, arguments.size()));
        return command;
    }

    private int await() throws InterruptedException {
        // This needs no timeout: every wait in a child is bounded, so some child exits by itself.
        Integer rank = exitedRanks.take();
        long deadline = System.nanoTime() + WAIT_AFTER_SUCCESS.toNanos();
        int status = ExitStatus.DONE;
        for (int left = ranks; rank != null; ) {
            int exit = processes.get(rank).exitValue();
            if (exit > SIGNAL_EXIT_BASE) {
                printErrorOnce("ep: the process of rank " + rank + " was ended by signal " + (exit - SIGNAL_EXIT_BASE)
                        + "; if nobody sent that signal, check whether the machine ran out of memory");
            }
            if (exit != ExitStatus.DONE && status == ExitStatus.DONE) {
                status = exit == ExitStatus.BAD_USAGE ? exit : ExitStatus.FAILED;
                deadline = System.nanoTime() + WAIT_AFTER_FAILURE.toNanos();
            }
            if (--left == 0) {
                return status;
            }
            rank = exitedRanks.poll(deadline - System.nanoTime(), TimeUnit.NANOSECONDS);
        }
        if (status == ExitStatus.DONE) {
            throw new EpException("some ranks were still running " + WAIT_AFTER_SUCCESS.toMinutes()
                    + " minutes after the first had finished, and were stopped");
        }
        return status;
    }

    private void stop() throws InterruptedException {
        // ProcessHandle, unlike Process, leaves the pipes open, so the rest of each child's output can still be copied.
        processes.forEach(process -> process.toHandle().destroyForcibly());
        long deadline = System.nanoTime() + STOP_TIMEOUT.toNanos();
        for (Process process : processes) {
            process.waitFor(deadline - System.nanoTime(), TimeUnit.NANOSECONDS);
        }
        for (Thread copier : outputCopiers) {
            TimeUnit.NANOSECONDS.timedJoin(copier, deadline - System.nanoTime());
        }
    }

    /**
     * Prints each distinct line once, because all ranks report the same error. Lines of a stack trace are always
     * printed, since the same frame can belong to different traces.
     */
    private void printErrorOnce(String line) {
        if (line.startsWith("\t") || printedErrors.add(line)) {
            common.err().println(line);
        }
    }

    private void copyLines(BufferedReader reader, Consumer<String> sink) {
        Thread copier = Threads.factory("rank-output").newThread(() -> {
            try (reader) {
                reader.lines().forEach(sink);
            } catch (IOException | UncheckedIOException e) {
                common.err().println("ep: could not read the rest of a rank's output: " + e.getMessage());
            }
        });
        outputCopiers.add(copier);
        copier.start();
    }
}
