package io.ep4j.internal.survival;

import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.survival.FaultScenario.Injection;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** One rank of four is lost, on each path that runs on CPUs. The victim varies, and is sometimes rank 0. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class SurvivalTest {
    private final WorkerPool pool = new WorkerPool(null);

    @AfterAll
    void stopWorkers() {
        pool.close();
    }

    @ParameterizedTest
    @MethodSource("somePaths")
    void aRankKilledInMidDispatchIsNamedAndLeftBehind(NetworkPath path) {
        run(pool, new FaultScenario(path, 4, Injection.KILL, victim(path, 0), "dispatch", 0));
    }

    @ParameterizedTest
    @MethodSource("somePaths")
    void aRankKilledInMidCombineIsNamedAndLeftBehind(NetworkPath path) {
        run(pool, new FaultScenario(path, 4, Injection.KILL, victim(path, 1), "combine", 0));
    }

    @ParameterizedTest
    @MethodSource("somePaths")
    void aStoppedRankIsNamedAndCannotComeBack(NetworkPath path) {
        run(pool, new FaultScenario(path, 4, Injection.STOP, victim(path, 2), "", 0));
    }

    @Test
    void theRankThatLeadsTheShrinkMayDieInIt() {
        run(pool, new FaultScenario(new NetworkPath("proxy", "tcp"), 5, Injection.KILL_TWO, List.of(3, 0), "", 10));
    }

    /** The first partition cuts off two ranks of five, one of which is rank 0. */
    @Test
    void onlyTheMajorityOfAPartitionGoesOn(@TempDir Path folder) throws Exception {
        NamespaceHosts.require(folder);
        try (WorkerPool onHosts = new WorkerPool(new NamespaceHosts(5))) {
            List<NetworkPath> paths =
                    NetworkPath.remote().stream().filter(NetworkPath::runsHere).toList();
            run(onHosts, new FaultScenario(paths.get(0), 5, Injection.PARTITION, List.of(0, 3), "", 0));
            for (NetworkPath path : paths.subList(1, paths.size())) {
                run(onHosts, new FaultScenario(path, 4, Injection.PARTITION, victim(path, 0), "", 0));
            }
        }
    }

    /** A scenario takes seconds, so by default each data path is tested with only one transport. */
    static List<NetworkPath> somePaths() {
        return Targets.isExhaustive()
                ? NetworkPath.all()
                : Targets.sample(NetworkPath.all(), "stops", 1, NetworkPath::path);
    }

    private static List<Integer> victim(NetworkPath path, int offset) {
        return List.of((NetworkPath.all().indexOf(path) + offset) % 4);
    }

    private static void run(WorkerPool on, FaultScenario scenario) {
        scenario.networkPath().require();
        System.out.println(scenario + ": " + scenario.run(on));
    }
}
