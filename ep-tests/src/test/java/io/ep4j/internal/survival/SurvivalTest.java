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

/** One rank in four is lost, on each path that runs on CPUs. The victim goes round, so rank 0 has its turns. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class SurvivalTest {
    private final WorkerPool workerPool = new WorkerPool(null);

    @AfterAll
    void dismiss() {
        workerPool.close();
    }

    @ParameterizedTest
    @MethodSource("someRoutes")
    void aRankKilledInMidDispatchIsNamedAndLeftBehind(NetworkPath networkPath) {
        drill(workerPool, new FaultScenario(networkPath, 4, Injection.KILL, victim(networkPath, 0), "dispatch", 0));
    }

    @ParameterizedTest
    @MethodSource("someRoutes")
    void aRankKilledInMidCombineIsNamedAndLeftBehind(NetworkPath networkPath) {
        drill(workerPool, new FaultScenario(networkPath, 4, Injection.KILL, victim(networkPath, 1), "combine", 0));
    }

    @ParameterizedTest
    @MethodSource("someRoutes")
    void aStoppedRankIsNamedAndCannotComeBack(NetworkPath networkPath) {
        drill(workerPool, new FaultScenario(networkPath, 4, Injection.STOP, victim(networkPath, 2), "", 0));
    }

    @Test
    void theRankThatLeadsTheShrinkMayDieInIt() {
        drill(
                workerPool,
                new FaultScenario(new NetworkPath("proxy", "tcp"), 5, Injection.KILL_TWO, List.of(3, 0), "", 10));
    }

    /** The first partition leaves two ranks of five by themselves, rank 0 among them. */
    @Test
    void onlyTheMajorityOfAPartitionGoesOn(@TempDir Path folder) throws Exception {
        NamespaceHosts.require(folder);
        try (WorkerPool spread = new WorkerPool(new NamespaceHosts(5))) {
            List<NetworkPath> routes =
                    NetworkPath.remote().stream().filter(NetworkPath::runsHere).toList();
            drill(spread, new FaultScenario(routes.get(0), 5, Injection.PARTITION, List.of(0, 3), "", 0));
            for (NetworkPath networkPath : routes.subList(1, routes.size())) {
                drill(spread, new FaultScenario(networkPath, 4, Injection.PARTITION, victim(networkPath, 0), "", 0));
            }
        }
    }

    /** A drill takes seconds, so a sample has one route for each path. */
    static List<NetworkPath> someRoutes() {
        return Targets.isExhaustive()
                ? NetworkPath.all()
                : Targets.sample(NetworkPath.all(), "stops", 1, NetworkPath::path);
    }

    private static List<Integer> victim(NetworkPath networkPath, int turn) {
        return List.of((NetworkPath.all().indexOf(networkPath) + turn) % 4);
    }

    private static void drill(WorkerPool on, FaultScenario faultScenario) {
        faultScenario.networkPath().require();
        System.out.println(faultScenario + ": " + faultScenario.run(on));
    }
}
