package io.ep4j.internal.survival;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.internal.survival.FaultScenario.Injection;
import io.ep4j.internal.survival.FaultScenario.RecoveryTimes;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Random;
import java.util.SplittableRandom;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.Function;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Seeded faults at random moments. docs/faults.md lists the system properties. */
class FaultCampaignTest {
    private static final long SEED = Long.getLong("faults.seed", 1);
    private static final int FIRST = Integer.getInteger("faults.first", 0);
    private static final int SURVIVORS = Integer.getInteger("faults.survivors", 3);
    private static final int CORES_PER_POOL = SURVIVORS + 2;

    /** Kills and stops come most often. */
    private static final List<Injection> INJECTIONS = Stream.of(
                    System.getProperty("faults.kinds", "KILL,STOP,KILL_TWO,STALL,KILL,QUIT,STOP,KILL")
                            .split(",", -1))
            .map(Injection::valueOf)
            .toList();

    @Test
    void faultsOfProcessesBringNoHangNoWrongResultAndNoWrongBlame() throws Exception {
        campaign(Integer.getInteger("faults.count", INJECTIONS.size()), false);
    }

    @Test
    void norDoPartitions(@TempDir Path folder) throws Exception {
        NamespaceHosts.require(folder);
        campaign(Integer.getInteger("faults.partitions", 1), true);
    }

    /** Returns the scenario with this number. It depends only on the number and the seed. */
    private static FaultScenario scenario(int number, boolean partition) {
        Random random = new Random(new SplittableRandom(SEED * 1_000_003 + number).nextLong());
        List<NetworkPath> paths = (partition ? NetworkPath.remote() : NetworkPath.all())
                .stream().filter(NetworkPath::runsHere).toList();
        Injection injection = partition ? Injection.PARTITION : INJECTIONS.get(number % INJECTIONS.size());
        int victims = injection == Injection.KILL_TWO || (partition && random.nextBoolean()) ? 2 : 1;
        List<Integer> order =
                new ArrayList<>(IntStream.range(0, SURVIVORS + victims).boxed().toList());
        Collections.shuffle(order, random);
        return new FaultScenario(
                paths.get(random.nextInt(paths.size())),
                order.size(),
                injection,
                List.copyOf(order.subList(0, victims)),
                injection != Injection.STALL ? "" : random.nextBoolean() ? "dispatch" : "combine",
                random.nextInt(200));
    }

    private static void campaign(int count, boolean partitions) throws Exception {
        Queue<FaultScenario> scenarios = new ConcurrentLinkedQueue<>(IntStream.range(FIRST, FIRST + count)
                .mapToObj(number -> scenario(number, partitions))
                .toList());
        Map<Injection, Queue<RecoveryTimes>> passed = new ConcurrentSkipListMap<>();
        Queue<AssertionError> failures = new ConcurrentLinkedQueue<>();
        Callable<Boolean> runner = () -> runScenarios(scenarios, partitions, passed, failures);
        int pools = Integer.getInteger(
                "faults.crews", Math.max(1, Runtime.getRuntime().availableProcessors() / CORES_PER_POOL));
        ExecutorService threads = Executors.newFixedThreadPool(pools);
        try {
            for (Future<Boolean> ended : threads.invokeAll(Collections.nCopies(Math.min(pools, count), runner))) {
                ended.get();
            }
        } finally {
            threads.shutdown();
        }
        passed.forEach((injection, times) -> System.out.printf(
                "seed %d, %s: %d passed; named after %s; stepping again after %s; %d restarts for UCX's abort%n",
                SEED,
                injection,
                times.size(),
                summarize(times, RecoveryTimes::named),
                summarize(times, RecoveryTimes::running),
                times.stream().mapToInt(RecoveryTimes::ucxAborts).sum()));
        assertThat(failures).extracting(Throwable::getMessage).isEmpty();
        assertThat(passed.values().stream().mapToInt(Queue::size).sum()).isEqualTo(count);
    }

    private static boolean runScenarios(
            Queue<FaultScenario> scenarios,
            boolean partitions,
            Map<Injection, Queue<RecoveryTimes>> passed,
            Queue<AssertionError> failures)
            throws IOException, InterruptedException {
        while (!scenarios.isEmpty()) {
            try (WorkerPool pool = new WorkerPool(partitions ? new NamespaceHosts(SURVIVORS + 2) : null)) {
                for (FaultScenario scenario = scenarios.poll(); scenario != null; scenario = scenarios.poll()) {
                    RecoveryTimes times = scenario.run(pool);
                    passed.computeIfAbsent(scenario.injection(), injection -> new ConcurrentLinkedQueue<>())
                            .add(times);
                }
            } catch (AssertionError e) {
                System.out.println(e.getMessage());
                failures.add(e);
                assertThat(failures).as("too many failures to go on").hasSizeLessThan(10);
            }
        }
        return true;
    }

    private static String summarize(Queue<RecoveryTimes> times, Function<RecoveryTimes, Duration> which) {
        List<Long> millis =
                times.stream().map(which).map(Duration::toMillis).sorted().toList();
        return "a median of " + millis.get(millis.size() / 2) + " ms, at most " + millis.get(millis.size() - 1) + " ms";
    }
}
