package io.ep4j.internal.contract.harness;

import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.LocalGroup;
import io.ep4j.SetupException;
import io.ep4j.internal.programs.JobSupport;
import io.ep4j.spi.Device;
import io.ep4j.spi.Rendezvous;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.function.Executable;
import org.opentest4j.TestAbortedException;

/**
 * The suite as one rank of a job of processes, all of which run the same tests. They meet around each task, over a
 * rendezvous of their own, so a test has one outcome on all.
 */
public final class SuiteJob {
    /** A note starts with one of these: a task's result, or else how the rank has left the test. */
    private static final char TEXT = 't';

    private static final char NUMBER = 'n';
    private static final char OBJECT = 'o';
    private static final char PASSED = 'P';
    private static final char SKIPPED = 'S';
    private static final char FAILED = 'F';

    private static final int MAX_MESSAGE_CHARS = 2000;
    private static final Duration DEVICE_SYNC_TIMEOUT = Duration.ofSeconds(10);

    private static @Nullable SuiteJob joined;

    private final Rendezvous control =
            JobSupport.joinJob(hosts().stream().mapToInt(size -> size).sum());
    private final JobProgress jobProgress = new JobProgress(control.rank());
    private final List<ExpertGroup> open = new CopyOnWriteArrayList<>();
    private final boolean hadIbgda = hasIbgda();

    /** The tests that an earlier start of the job has begun. */
    private final int testsAlreadyStarted = gather(Integer.toString(jobProgress.testsAlreadyStarted())).stream()
            .mapToInt(Integer::parseInt)
            .max()
            .orElseThrow();

    private @Nullable Device device;
    private int tests;
    private int groups;

    private SuiteJob() {}

    /** Returns the ranks of each of the job's hosts; empty if this JVM runs the suite alone. */
    static List<Integer> hosts() {
        String hosts = System.getProperty("contract.job", "");
        if (!hosts.matches("|[1-9]\\d{0,3}(\\+[1-9]\\d{0,3})*")) {
            throw new IllegalArgumentException("contract.job is '" + hosts + "'; give each host's ranks, as in 8+8");
        }
        return hosts.isEmpty()
                ? List.of()
                : Arrays.stream(hosts.split("\\+")).map(Integer::valueOf).toList();
    }

    public static boolean isEnabled() {
        return !hosts().isEmpty();
    }

    /** Runs a test, which the ranks of a job enter and leave together. False if an earlier start of the job ran it. */
    public static boolean run(String name, Executable test) throws Throwable {
        if (isEnabled()) {
            return join().runTogether(name, test);
        }
        test.execute();
        return true;
    }

    static synchronized SuiteJob join() {
        if (joined == null) {
            joined = new SuiteJob();
        }
        return joined;
    }

    LocalGroup open(GroupSpec spec, int ranks, GroupOptions options) {
        if (ranks != control.ranks()) {
            throw new TestAbortedException("it needs a job of " + ranks);
        }
        synchronize(OBJECT + "");
        ExpertGroup group = ExpertGroup.open(spec, options.withName("test-" + tests + "-" + groups++));
        open.add(group);
        device = group.device();
        return new ProcessRankGroup(group);
    }

    private boolean runTogether(String name, Executable test) throws Throwable {
        if (++tests <= testsAlreadyStarted) {
            return false;
        }
        groups = 0;
        jobProgress.begin(tests, name);
        Throwable outcome = null;
        try {
            if (!gather(name).stream().allMatch(name::equals)) {
                throw new AssertionError("the ranks are in different tests; give all the same filters and properties");
            }
            test.execute();
        } catch (Throwable e) {
            outcome = e;
        }
        outcome = leave(outcome);
        jobProgress.end(outcome);
        String damage = findBrokenState(outcome != null);
        gather(damage).stream().filter(text -> !text.isEmpty()).findFirst().ifPresent(text -> {
            control.close();
            jobProgress.stop(text);
        });
        if (outcome != null) {
            throw outcome;
        }
        return true;
    }

    /** Waits until every rank has left the test, and returns the worst outcome. */
    private @Nullable Throwable leave(@Nullable Throwable own) {
        String text = own == null ? "" : own instanceof TestAbortedException ? own.getMessage() : own.toString();
        char kind = own == null ? PASSED : own instanceof TestAbortedException ? SKIPPED : FAILED;
        if (kind == FAILED) {
            jobProgress.show(own);
        }
        String note = kind + text.substring(0, Math.min(text.length(), MAX_MESSAGE_CHARS));
        List<String> notes = gather(note);
        while (!notes.stream().allMatch(SuiteJob::hasLeft)) {
            notes = gather(note);
        }
        for (ExpertGroup left : open) {
            try {
                left.close();
            } catch (RuntimeException e) {
                jobProgress.show(e);
            }
        }
        open.clear();
        try {
            throwWorstOutcome(notes);
            return null;
        } catch (AssertionError | TestAbortedException worst) {
            return kind == FAILED ? own : worst;
        }
    }

    /** Says what the test has left in this process that would fail the later ones; empty if nothing. */
    private String findBrokenState(boolean suspect) {
        if (hadIbgda && !hasIbgda()) {
            return Targets.probeIbgda().reason();
        }
        try {
            if (suspect && device != null && device.asynchronous()) {
                device.synchronizeAll(DEVICE_SYNC_TIMEOUT);
            }
            return "";
        } catch (RuntimeException e) {
            return e.toString();
        }
    }

    private static boolean hasIbgda() {
        return Targets.transports().contains(Target.IBGDA)
                && Targets.probeIbgda().available();
    }

    private List<String> synchronize(String note) {
        List<String> notes = gather(note);
        throwWorstOutcome(notes);
        if (notes.stream().anyMatch(SuiteJob::hasLeft)) {
            throw new AssertionError("a rank has ended the test early");
        }
        return notes;
    }

    private static boolean hasLeft(String note) {
        return Character.isUpperCase(note.charAt(0));
    }

    private static void throwWorstOutcome(List<String> notes) {
        for (int rank = 0; rank < notes.size(); rank++) {
            if (notes.get(rank).charAt(0) == FAILED) {
                throw new AssertionError(
                        "on rank " + rank + ": " + notes.get(rank).substring(1));
            }
        }
        for (String note : notes) {
            if (note.charAt(0) == SKIPPED) {
                throw new TestAbortedException(note.substring(1));
            }
        }
    }

    private List<String> gather(String note) {
        try {
            return control.allGather(note.getBytes(StandardCharsets.UTF_8)).stream()
                    .map(bytes -> new String(bytes, StandardCharsets.UTF_8))
                    .toList();
        } catch (SetupException e) {
            jobProgress.stop(e.getMessage());
            throw e;
        }
    }

    /** This process's rank, standing for the whole group. */
    private final class ProcessRankGroup implements LocalGroup {
        private final ExpertGroup group;

        ProcessRankGroup(ExpertGroup group) {
            this.group = group;
        }

        @Override
        public List<ExpertGroup> ranks() {
            return new LocalRankList<>(group, control.rank(), control.ranks());
        }

        /** Texts and longs go to all ranks; any other result stays in its process. */
        @Override
        @SuppressWarnings("unchecked") // Every rank ran the same task.
        public <T> List<T> map(Function<ExpertGroup, T> task) {
            if (!open.contains(group)) {
                throw new IllegalStateException("the group is closed");
            }
            synchronize(OBJECT + "");
            T mine = task.apply(group);
            char kind = mine instanceof String ? TEXT : mine instanceof Long ? NUMBER : OBJECT;
            List<String> notes = synchronize(kind + (kind == OBJECT ? "" : mine.toString()));
            return kind == OBJECT
                    ? new LocalRankList<>(mine, control.rank(), control.ranks())
                    : notes.stream()
                            .map(note -> (T) (kind == TEXT ? note.substring(1) : Long.valueOf(note.substring(1))))
                            .toList();
        }

        @Override
        public void close() {
            open.remove(group);
            group.close();
        }
    }
}
