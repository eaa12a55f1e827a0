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
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * A process that is one rank of one generation after another, as an application would be: it steps until a fault, and
 * then shrinks and goes on. It takes orders on standard input and reports on standard output, a line each, and ends with
 * its input. Its reports name ranks as they were numbered at open.
 */
public final class SurvivalWorker {
    static final String MARK = "report\t";

    private static final Duration AT_EASE = Duration.ofSeconds(30);
    private static final int STEPS_TO_SETTLE = 4;

    private final BlockingQueue<List<String>> opens = new LinkedBlockingQueue<>();
    private final Semaphore go = new Semaphore(0);
    private volatile ExpertGroup group;
    private volatile String holdBefore = "";
    private volatile boolean finish;
    private volatile boolean quit;
    private List<Integer> members = List.of();

    private SurvivalWorker() {}

    public static void main(String[] arguments) throws InterruptedException {
        SurvivalWorker survivalWorker = new SurvivalWorker();
        new Thread(survivalWorker::takeOrders).start();
        while (true) {
            List<String> settings = survivalWorker.opens.take();
            try {
                survivalWorker.live(settings);
                report("closed");
            } catch (RuntimeException | Error e) {
                e.printStackTrace();
                report("wrong", e);
            }
        }
    }

    private void takeOrders() {
        try (BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            for (String line = in.readLine(); line != null; line = in.readLine()) {
                List<String> words = List.of(line.split(" "));
                switch (words.get(0)) {
                    case "open" -> opens.add(words.subList(1, words.size()));
                    case "hold" -> holdBefore = words.get(1);
                    case "go" -> go.release();
                    case "finish" -> finish = true;
                    case "quit" -> quit = true;
                    default -> {
                        group.setTimeout(Duration.ofMillis(Long.parseLong(words.get(1))));
                        report("armed");
                    }
                }
            }
        } catch (IOException e) {
            e.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }

    private void live(List<String> settings) {
        GroupOptions options = GroupOptions.defaults().with("timeout", AT_EASE.toMillis() + "ms");
        for (String setting : settings) {
            options = options.with(setting.split("=", 2)[0], setting.split("=", 2)[1]);
        }
        finish = false;
        quit = false;
        group = ExpertGroup.open(ExactLayer.SPEC, options);
        members = IntStream.range(0, group.ranks()).boxed().toList();
        try {
            List<Integer> lost = List.of();
            while (!stepsToTheEnd(lost)) {
                Shrunk shrunk = group.shrink();
                group = shrunk.group();
                group.setTimeout(AT_EASE);
                members = shrunk.newRanks().keySet().stream().map(members::get).toList();
                lost = shrunk.lostExperts();
            }
        } catch (SetupException e) {
            report("refused", e.getMessage());
        } finally {
            group.close();
        }
    }

    /** Returns false if a fault came first. */
    private boolean stepsToTheEnd(List<Integer> lostExperts) {
        try {
            ExactLayer layer = new ExactLayer(group);
            String refusal = lostExperts.isEmpty() ? "" : layer.rejectionOf(lostExperts.get(0));
            if (!lostExperts.isEmpty()) {
                group.setPlacement(
                        group.placement().completed(group.spec(), Collections.nCopies(ExactLayer.EXPERTS, 1L)));
            }
            for (int step = 1; !quit && (step % STEPS_TO_SETTLE != 0 || !layer.any(finish)); step++) {
                layer.step(this::holdIfTold);
                if (step == STEPS_TO_SETTLE) {
                    report("running", members, group.plan().path(), group.plan().network(), lostExperts, refusal);
                }
            }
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

    private void holdIfTold(String call) {
        if (holdBefore.equals(call)) {
            holdBefore = "";
            report("holding");
            go.acquireUninterruptibly();
        }
    }

    private static void report(Object... fields) {
        System.out.println(MARK
                + Arrays.stream(fields)
                        .map(field -> String.valueOf(field).replaceAll("\\s+", " "))
                        .collect(Collectors.joining("\t")));
    }
}
