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
 * Runs the contract suite as one rank of a job of processes, all of which run the same tests.
 *
 * <p>The ranks exchange a status message before and after each task, over a rendezvous that is separate from the groups
 * under test. A failure or a skip on one rank therefore reaches all ranks, and a test has the same outcome everywhere.
 */
public final class SuiteJob {
    /**
     * The first character of a status message. A lower-case letter gives the type of a task's result. An upper-case
     * letter says that the rank has ended the test, and with what outcome.
     */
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

    /** How many tests an earlier run of the job had started before it exited. This run skips them. */
    private final int testsAlreadyStarted = gather(Integer.toString(jobProgress.testsAlreadyStarted())).stream()
            .mapToInt(Integer::parseInt)
            .max()
            .orElseThrow();

    private @Nullable Device device;
    private int tests;
    private int groups;

    private SuiteJob() {}

    /** Returns the number of ranks on each host of the job, or an empty list if this JVM runs the suite alone. */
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

    /**
     * Runs a test. In a job, all ranks start and end it together. Returns false if an earlier run of the job had
     * already started the test.
     */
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
        outcome = endTest(outcome);
        jobProgress.end(outcome);
        String brokenState = findBrokenState(outcome != null);
        gather(brokenState).stream().filter(text -> !text.isEmpty()).findFirst().ifPresent(text -> {
            control.close();
            jobProgress.stop(text);
        });
        if (outcome != null) {
            throw outcome;
        }
        return true;
    }

    /** Waits until every rank has ended the test, and returns the worst outcome: a failure, else a skip, else null. */
    private @Nullable Throwable endTest(@Nullable Throwable own) {
        String text = own == null ? "" : own instanceof TestAbortedException ? own.getMessage() : own.toString();
        char kind = own == null ? PASSED : own instanceof TestAbortedException ? SKIPPED : FAILED;
        if (kind == FAILED) {
            jobProgress.show(own);
        }
        String status = kind + text.substring(0, Math.min(text.length(), MAX_MESSAGE_CHARS));
        List<String> statuses = gather(status);
        while (!statuses.stream().allMatch(SuiteJob::hasEndedTest)) {
            statuses = gather(status);
        }
        for (ExpertGroup unclosed : open) {
            try {
                unclosed.close();
            } catch (RuntimeException e) {
                jobProgress.show(e);
            }
        }
        open.clear();
        try {
            throwWorstOutcome(statuses);
            return null;
        } catch (AssertionError | TestAbortedException worst) {
            return kind == FAILED ? own : worst;
        }
    }

    /**
     * Describes any state that the test has left in this process and that would fail later tests. Returns an empty
     * string if there is none.
     */
    private String findBrokenState(boolean testFailed) {
        if (hadIbgda && !hasIbgda()) {
            return Targets.probeIbgda().reason();
        }
        try {
            if (testFailed && device != null && device.asynchronous()) {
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

    private List<String> synchronize(String status) {
        List<String> statuses = gather(status);
        throwWorstOutcome(statuses);
        if (statuses.stream().anyMatch(SuiteJob::hasEndedTest)) {
            throw new AssertionError("a rank has ended the test early");
        }
        return statuses;
    }

    private static boolean hasEndedTest(String status) {
        return Character.isUpperCase(status.charAt(0));
    }

    private static void throwWorstOutcome(List<String> statuses) {
        for (int rank = 0; rank < statuses.size(); rank++) {
            if (statuses.get(rank).charAt(0) == FAILED) {
                throw new AssertionError(
                        "on rank " + rank + ": " + statuses.get(rank).substring(1));
            }
        }
        for (String status : statuses) {
            if (status.charAt(0) == SKIPPED) {
                throw new TestAbortedException(status.substring(1));
            }
        }
    }

    private List<String> gather(String status) {
        try {
            return control.allGather(status.getBytes(StandardCharsets.UTF_8)).stream()
                    .map(bytes -> new String(bytes, StandardCharsets.UTF_8))
                    .toList();
        } catch (SetupException e) {
            jobProgress.stop(e.getMessage());
            throw e;
        }
    }

    /** A {@link LocalGroup} that holds only this process's rank. */
    private final class ProcessRankGroup implements LocalGroup {
        private final ExpertGroup group;

        ProcessRankGroup(ExpertGroup group) {
            this.group = group;
        }

        @Override
        public List<ExpertGroup> ranks() {
            return new LocalRankList<>(group, control.rank(), control.ranks());
        }

        /** Results that are strings or longs are sent to all ranks. Any other result stays in its own process. */
        @Override
        @SuppressWarnings("unchecked") // Every rank ran the same task.
        public <T> List<T> map(Function<ExpertGroup, T> task) {
            if (!open.contains(group)) {
                throw new IllegalStateException("the group is closed");
            }
            synchronize(OBJECT + "");
            T mine = task.apply(group);
            char kind = mine instanceof String ? TEXT : mine instanceof Long ? NUMBER : OBJECT;
            List<String> statuses = synchronize(kind + (kind == OBJECT ? "" : mine.toString()));
            return kind == OBJECT
                    ? new LocalRankList<>(mine, control.rank(), control.ranks())
                    : statuses.stream()
                            .map(status -> (T) (kind == TEXT ? status.substring(1) : Long.valueOf(status.substring(1))))
                            .toList();
        }

        @Override
        public void close() {
            open.remove(group);
            group.close();
        }
    }
}
