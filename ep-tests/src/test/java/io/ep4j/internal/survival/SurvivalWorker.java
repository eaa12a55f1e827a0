package io.ep4j.internal.survival;

import io.ep4j.ExpertGroup;
import io.ep4j.Fault;
import io.ep4j.GroupFailedException;
import io.ep4j.GroupOptions;
import io.ep4j.SetupException;
import io.ep4j.Shrunk;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * A process that behaves like an application's rank, in one generation after another. It runs steps until a fault, and
 * then shrinks and goes on. It reads commands from standard input and writes messages to standard output, one on each
 * line, and it exits when its input ends. Its messages number the ranks as they were at open.
 */
public final class SurvivalWorker {
    static final String MESSAGE_PREFIX = "report\t";

    private static final Duration LONG_TIMEOUT = Duration.ofSeconds(30);
    private static final int STEPS_PER_CHECK = 4;

    private final BlockingQueue<List<String>> openCommands = new LinkedBlockingQueue<>();
    private final Semaphore go = new Semaphore(0);
    private volatile ExpertGroup group;
    private volatile String holdBefore = "";
    private volatile boolean finish;
    private volatile boolean quit;
    private volatile boolean idle;
    private List<Integer> members = List.of();

    private SurvivalWorker() {}

    public static void main(String[] arguments) throws InterruptedException {
        SurvivalWorker worker = new SurvivalWorker();
        new Thread(worker::readCommands).start();
        while (true) {
            List<String> settings = worker.openCommands.take();
            try {
                worker.runGeneration(settings);
                report("closed");
            } catch (RuntimeException | Error e) {
                e.printStackTrace();
                report("wrong", e);
            }
        }
    }

    private void readCommands() {
        try (BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            for (String line = in.readLine(); line != null; line = in.readLine()) {
                List<String> words = List.of(line.split(" "));
                switch (words.get(0)) {
                    case "open" -> openCommands.add(words.subList(1, words.size()));
                    case "hold" -> holdBefore = words.get(1);
                    case "go" -> go.release();
                    case "finish" -> finish = true;
                    case "idle" -> idle = true;
                    case "quit" -> quit = true;
                    case "timeout" -> {
                        group.setTimeout(Duration.ofMillis(Long.parseLong(words.get(1))));
                        report("timeout-set");
                    }
                    default -> throw new IllegalArgumentException(line);
                }
            }
        } catch (IOException e) {
            e.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }

    private void runGeneration(List<String> settings) {
        GroupOptions options = GroupOptions.defaults().with("timeout", LONG_TIMEOUT.toMillis() + "ms");
        for (String setting : settings) {
            options = options.with(setting.split("=", 2)[0], setting.split("=", 2)[1]);
        }
        finish = false;
        quit = false;
        group = ExpertGroup.open(ExactLayer.SPEC, options);
        members = IntStream.range(0, group.ranks()).boxed().toList();
        try {
            List<Integer> lost = List.of();
            while (!stepUntilFinished(lost)) {
                Shrunk shrunk = group.shrink();
                group = shrunk.group();
                group.setTimeout(LONG_TIMEOUT);
                members = shrunk.newRanks().keySet().stream().map(members::get).toList();
                lost = shrunk.lostExperts();
            }
        } catch (SetupException e) {
            report("rejected", e.getMessage());
        } finally {
            group.close();
        }
    }

    /** Returns false if a fault came first. */
    private boolean stepUntilFinished(List<Integer> lostExperts) {
        try {
            ExactLayer layer = new ExactLayer(group);
            String rejection = lostExperts.isEmpty() ? "" : layer.rejectionOf(lostExperts.get(0));
            if (!lostExperts.isEmpty()) {
                group.setPlacement(
                        group.placement().completed(group.spec(), Collections.nCopies(ExactLayer.EXPERTS, 1L)));
            }
            for (int step = 1; !quit && (step % STEPS_PER_CHECK != 0 || !layer.any(finish)); step++) {
                layer.step(this::holdIfRequested);
                if (step == STEPS_PER_CHECK) {
                    report("running", members, group.plan().path(), group.plan().network(), lostExperts, rejection);
                }
            }
            idleIfRequested();
            return true;
        } catch (GroupFailedException e) {
            Fault fault = e.fault().orElseThrow(() -> e);
            List<Integer> culprits = fault.culprits().stream()
                    .map(culprit -> members.get(culprit.rank()))
                    .toList();
            report("fault", fault.kind(), culprits, fault.call(), fault.callNumber(), e.getMessage());
            return false;
        }
    }

    /** Keeps the group open without making a call, until the command {@code go} or a fault. */
    private void idleIfRequested() {
        if (idle) {
            idle = false;
            report("idle");
            while (!go.tryAcquire()) {
                group.check();
                LockSupport.parkNanos(Duration.ofMillis(5).toNanos());
            }
        }
    }

    private void holdIfRequested(String call) {
        if (holdBefore.equals(call)) {
            holdBefore = "";
            report("holding");
            go.acquireUninterruptibly();
        }
    }

    private static void report(Object... fields) {
        System.out.println(MESSAGE_PREFIX
                + Arrays.stream(fields)
                        .map(field -> String.valueOf(field).replaceAll("\\s+", " "))
                        .collect(Collectors.joining("\t")));
    }
}
