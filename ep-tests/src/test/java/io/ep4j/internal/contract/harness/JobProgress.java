package io.ep4j.internal.contract.harness;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;
import org.opentest4j.TestAbortedException;

/**
 * Prints the outcome of each test of a job, and stops a process that cannot continue.
 *
 * <p>Until the run ends normally, the file named by {@code contract.progress} holds the number of the latest test. A
 * job that is restarted continues after that test.
 */
final class JobProgress {
    /** The exit status of a process that had to stop although no test failed. */
    private static final int STOPPED = 3;

    private static final int STOPPED_AND_FAILED = 4;

    /**
     * The time limit of a test. It is below the limit of {@link OnTargets}, which would leave the test's thread
     * running.
     */
    private static final int DEFAULT_SECONDS = 170;

    private final int rank;
    private final String file = System.getProperty("contract.progress", "");

    private CompletableFuture<Boolean> running = CompletableFuture.completedFuture(true);
    private String test = "";
    private long start;
    private boolean failed;

    JobProgress(int rank) {
        this.rank = rank;
        if (!file.isEmpty()) {
            // A halt or a crash skips this deletion, and so leaves the file for the restart.
            Path.of(file).toFile().deleteOnExit();
        }
    }

    int testsAlreadyStarted() {
        try {
            return file.isEmpty() || !Files.exists(Path.of(file))
                    ? 0
                    : Integer.parseInt("0" + Files.readString(Path.of(file)));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored") // Stopping is all that the future does.
    synchronized void begin(int number, String name) throws IOException {
        if (!file.isEmpty()) {
            Files.writeString(Path.of(file), Integer.toString(number));
        }
        test = "#" + number + " " + name;
        start = System.nanoTime();
        int limit = Integer.getInteger("contract.test-seconds", DEFAULT_SECONDS);
        running = new CompletableFuture<>();
        running.orTimeout(limit, TimeUnit.SECONDS).exceptionally(late -> {
            showThreads();
            stop("the test is still running after " + limit + " s");
            return false;
        });
    }

    /** Prints a failure at once, because the process may exit before JUnit's summary. */
    void show(Throwable failure) {
        System.out.println("rank " + rank + " in " + test + ":");
        failure.printStackTrace(System.out);
    }

    synchronized void end(@Nullable Throwable outcome) {
        running.complete(true);
        boolean skipped = outcome instanceof TestAbortedException;
        failed |= outcome != null && !skipped;
        if (rank == 0) {
            String why = outcome == null
                    ? ""
                    : ": " + (skipped ? outcome.getMessage().replace("Assumption failed: ", "") : outcome);
            line(outcome == null ? "PASSED" : skipped ? "SKIPPED" : "FAILED", why);
        }
    }

    /** Halts the process, because its state would fail the later tests. */
    synchronized void stop(String why) {
        boolean inTest = !running.isDone() || running.isCompletedExceptionally();
        line(inTest && rank == 0 ? "FAILED" : "STOPPED", ": rank " + rank + " stops, because " + why);
        Runtime.getRuntime().halt(failed || inTest ? STOPPED_AND_FAILED : STOPPED);
    }

    private void line(String outcome, String why) {
        System.out.printf(
                Locale.ROOT,
                "%-7s %6.2f s %s%s%n",
                outcome,
                (System.nanoTime() - start) / 1e9,
                test,
                why.replaceAll("\\s+", " "));
    }

    private static void showThreads() {
        Thread.getAllStackTraces().forEach((thread, frames) -> {
            System.out.println(thread);
            Arrays.stream(frames).limit(25).forEach(frame -> System.out.println("\tat " + frame));
        });
    }
}
