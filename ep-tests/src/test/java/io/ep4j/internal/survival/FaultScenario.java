package io.ep4j.internal.survival;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.ExpertPlacement;
import io.ep4j.Fault;
import io.ep4j.internal.survival.WorkerProcess.WorkerMessage;
import java.io.IOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/**
 * One fault in one generation. Those left must blame the victims and no one else, in time; shrink; refuse a lost expert;
 * and give exact results. A victim that lives must be refused a group of its own, while the others go on undisturbed.
 *
 * @param call the call in which, or before which, the fault comes; for a kill, empty leaves that to chance
 * @param delayMillis how long the ranks run before the fault; the second of two kills comes that long after the shrink
 *     begins
 */
record FaultScenario(
        NetworkPath networkPath, int ranks, Injection injection, List<Integer> victims, String call, long delayMillis) {
    static final Duration TIMEOUT = Duration.ofMillis(Long.getLong("faults.timeout-millis", 1000));

    private static final int MOST_UCX_ABORTS = 8;
    private static final Duration TO_NAME_A_DEATH = Duration.ofSeconds(2);
    private static final Duration TO_NAME_A_SILENCE = TIMEOUT.plusSeconds(1);

    /** What is done to the victims, and what the others must call it. */
    enum Injection {
        KILL(Fault.Kind.DIED),
        /** The second victim dies during the shrink. */
        KILL_TWO(Fault.Kind.DIED),
        STOP(Fault.Kind.FROZEN),
        /** The victim stops calling. */
        STALL(Fault.Kind.STALLED),
        /** The victim closes its group. */
        QUIT(Fault.Kind.CLOSED),
        PARTITION(Fault.Kind.UNREACHABLE);

        final Fault.Kind kind;

        Injection(Fault.Kind kind) {
            this.kind = kind;
        }

        boolean needsTimeout() {
            return kind != Fault.Kind.DIED && kind != Fault.Kind.CLOSED;
        }
    }

    /**
     * How long after the fault the last survivor had named it, and had stepped in its new group.
     *
     * @param ucxAborts how often the drill had to start again, because {@link WorkerProcess#wasAbortedByUcx UCX aborted} a survivor
     */
    record RecoveryTimes(Duration named, Duration running, int ucxAborts) {}

    RecoveryTimes run(WorkerPool workerPool) {
        for (int ucxAborts = 0; ; ucxAborts++) {
            try {
                return runOnce(workerPool, ucxAborts);
            } catch (IOException | InterruptedException | RuntimeException | AssertionError e) {
                boolean again = ucxAborts < MOST_UCX_ABORTS && workerPool.anyAbortedByUcx();
                String logs = workerPool.killAllAndTakeLogs();
                if (!again) {
                    throw new AssertionError(this + ": " + e.getMessage() + logs, e);
                }
            }
        }
    }

    private List<Integer> survivors() {
        return IntStream.range(0, ranks)
                .filter(rank -> !victims.contains(rank))
                .boxed()
                .toList();
    }

    private RecoveryTimes runOnce(WorkerPool workerPool, int ucxAborts) throws IOException, InterruptedException {
        workerPool.open(networkPath, ranks);
        for (int rank = 0; rank < ranks && injection.needsTimeout(); rank++) {
            workerPool.worker(rank).send("arm " + TIMEOUT.toMillis());
            workerPool.worker(rank).expect("armed");
        }
        Thread.sleep(delayMillis);
        long start = inject(workerPool);
        long named = start;
        for (int rank : survivors()) {
            named = Math.max(named, checkFaultReport(workerPool.worker(rank).expect("fault")));
        }
        Duration toName = Duration.ofNanos(named - start);
        assertThat(toName).isLessThan(injection.needsTimeout() ? TO_NAME_A_SILENCE : TO_NAME_A_DEATH);
        if (injection == Injection.KILL_TWO) {
            Thread.sleep(delayMillis);
            workerPool.kill(victims.get(1));
        }
        long running = start;
        for (int rank : survivors()) {
            running = Math.max(running, awaitShrunk(workerPool.worker(rank)));
        }
        release(workerPool);
        survivors().forEach(rank -> workerPool.worker(rank).send("finish"));
        for (int rank : survivors()) {
            workerPool.worker(rank).expect("closed");
        }
        return new RecoveryTimes(toName, Duration.ofNanos(running - start), ucxAborts);
    }

    /** Does the harm, and returns a time just before it; for a partition, which takes several programs, just after. */
    private long inject(WorkerPool workerPool) throws IOException, InterruptedException {
        int victim = victims.get(0);
        boolean inCall = injection == Injection.KILL && !call.isEmpty();
        WorkerProcess holder = workerPool.worker(inCall ? survivors().get(0) : victim);
        if (inCall) {
            // While one rank stays out of the call, the victim cannot leave it.
            holder.send("hold " + call);
            holder.expect("holding");
            Thread.sleep(100);
        }
        long start = System.nanoTime();
        switch (injection) {
            case KILL, KILL_TWO -> workerPool.kill(victim);
            case STOP -> holder.signal("STOP");
            case QUIT -> holder.send("quit");
            case PARTITION -> {
                workerPool.hosts().cutOff(victims);
                start = System.nanoTime();
            }
            case STALL -> {
                holder.send("hold " + call);
                holder.expect("holding");
            }
        }
        if (inCall) {
            holder.send("go");
        }
        return start;
    }

    /** Returns when the report came. */
    private long checkFaultReport(WorkerMessage fault) {
        assertThat(fault.field(1)).isEqualTo(injection.kind.name());
        assertThat(numbers(fault.field(2)))
                .isNotEmpty()
                .isSubsetOf(injection == Injection.KILL_TWO ? victims.subList(0, 1) : victims);
        if (!call.isEmpty() || injection.needsTimeout()) {
            assertThat(fault.field(5)).contains("call " + fault.field(4) + " on ", "a " + fault.field(3));
        }
        if (injection == Injection.STALL) {
            assertThat(fault.field(3)).endsWith(call);
        }
        return fault.nanos();
    }

    /** Returns when the worker had stepped in the group of all survivors. */
    private long awaitShrunk(WorkerProcess workerProcess) throws InterruptedException {
        WorkerMessage workerMessage = workerProcess.next();
        // The second death may come too late for the first shrink.
        boolean again = false;
        while (injection == Injection.KILL_TWO
                && !workerMessage.fields().contains(survivors().toString())
                && workerMessage.field(0).matches("running|fault")) {
            again = true;
            if (workerMessage.field(0).equals("fault")) {
                assertThat(workerMessage.fields().subList(1, 3)).containsExactly("DIED", "[" + victims.get(1) + "]");
            }
            workerMessage = workerProcess.next();
        }
        assertThat(workerMessage.fields()).startsWith("running", survivors().toString());
        ExpertPlacement before = ExpertPlacement.contiguous(ExactLayer.EXPERTS, ranks);
        List<Integer> lost = numbers(workerMessage.field(4));
        if (!again) {
            assertThat(lost)
                    .containsExactlyInAnyOrderElementsOf(victims.stream()
                            .flatMap(victim -> before.expertsOn(victim).stream())
                            .toList());
        }
        assertThat(workerMessage.field(5))
                .startsWith("rank " + (survivors().size() - 1) + ": token 1, slot 2 has expert id " + lost.get(0)
                        + ", which was lost");
        return workerMessage.nanos();
    }

    /** Lets the victims that live go on, while the survivors step in their new group. */
    private void release(WorkerPool workerPool) throws IOException, InterruptedException {
        for (int victim : injection.kind == Fault.Kind.DIED ? List.<Integer>of() : victims) {
            WorkerProcess workerProcess = workerPool.worker(victim);
            if (injection == Injection.STOP) {
                workerProcess.signal("CONT");
            } else if (injection == Injection.STALL) {
                workerProcess.send("go");
            }
            if (injection != Injection.QUIT) {
                WorkerMessage fault = workerProcess.next();
                if (workerProcess.wasAbortedByUcx()) {
                    workerPool.kill(victim);
                    continue;
                }
                assertThat(fault.fields()).startsWith("fault", injection.kind.name());
                assertThat(numbers(fault.field(2)))
                        .isSubsetOf(injection == Injection.PARTITION ? survivors() : victims);
                assertThat(workerProcess.expect("refused").field(1)).contains("cannot shrink", "no strict majority");
            }
            workerProcess.expect("closed");
        }
        if (injection == Injection.PARTITION) {
            workerPool.hosts().rejoin(victims);
        }
    }

    private static List<Integer> numbers(String list) {
        return Arrays.stream(list.split("\\D+"))
                .filter(word -> !word.isEmpty())
                .map(Integer::valueOf)
                .toList();
    }
}
