package io.ep4j.internal.contract;

import static io.ep4j.internal.cli.reference.CollectiveOp.ALL_GATHER;
import static io.ep4j.internal.cli.reference.CollectiveOp.ALL_REDUCE;
import static io.ep4j.internal.cli.reference.CollectiveOp.ALL_TO_ALL;
import static io.ep4j.internal.cli.reference.CollectiveOp.REDUCE_SCATTER;
import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Reduction;
import io.ep4j.internal.cli.reference.CollectiveOp;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.CollectiveCase;
import io.ep4j.internal.contract.harness.GraphRecorder;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.SuiteJob;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.function.IntFunction;
import java.util.stream.IntStream;

/** The collectives, on groups without experts unless a test says otherwise. */
class CollectivesTest {
    /** Several small rounds' worth of any type. */
    static final int LARGE = Targets.size(40_001, 10_001);

    private static final List<DataType> SUMMED =
            List.of(DataType.FP32, DataType.BF16, DataType.INT32, DataType.FP16, DataType.INT64);
    private static final List<Reduction> EXTREMA = List.of(Reduction.MIN, Reduction.MAX);
    private static final List<CollectiveOp> COUNTED = List.of(ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL);

    /** Opens a group whose rounds are small, so that a short message takes many. */
    static TestGroup open(Target target, GroupSpec.Builder spec, int ranks) {
        return TestGroup.open(target, spec, ranks, target.options(ranks).with("collectives.round-size", "16KiB"));
    }

    private static TestGroup open(Target target) {
        return open(target, GroupSpec.builder(), target.ranks());
    }

    /** Returns a part that makes the longer of a rank's two tensors about {@link #LARGE}. */
    private static int largePart(TestGroup testGroup, CollectiveOp op) {
        return op == ALL_REDUCE ? LARGE : (LARGE / testGroup.ranks().size()) | 1;
    }

    @OnTargets
    void oneToNineRanksAndLengthsZeroOneOddAndLarge(Target target) {
        for (int ranks = target.ranksOr(1); ranks <= target.ranksOr(9); ranks++) {
            try (TestGroup testGroup = open(target, GroupSpec.withoutExperts().toBuilder(), ranks)) {
                List<CollectiveCase> all = new ArrayList<>();
                for (CollectiveOp op : CollectiveOp.values()) {
                    for (int part : new int[] {0, 1, 77, largePart(testGroup, op)}) {
                        all.add(CollectiveCase.even(
                                testGroup, op, SUMMED.get((ranks + all.size()) % SUMMED.size()), part));
                    }
                }
                for (CollectiveOp op : COUNTED) {
                    DataType type = SUMMED.get((ranks + all.size()) % SUMMED.size());
                    all.add(CollectiveCase.uneven(testGroup, op, type, 33, 0, largePart(testGroup, op), 1, 640));
                }
                CollectiveCase.checkAll(testGroup, all);
            }
        }
    }

    @OnTargets
    void everyTypeAlignedOrNot(Target target) {
        try (TestGroup testGroup = open(target)) {
            List<CollectiveCase> all = new ArrayList<>();
            for (CollectiveOp op : CollectiveOp.values()) {
                for (DataType type : op.sums() ? SUMMED : List.of(DataType.values())) {
                    all.add(CollectiveCase.even(testGroup, op, type, 528));
                    all.add(CollectiveCase.even(testGroup, op, type, largePart(testGroup, op) / 2)
                            .unaligned());
                }
            }
            CollectiveCase.checkAll(testGroup, all);
        }
    }

    @OnTargets
    void countsThatAreAllZeroOrLopsided(Target target) {
        try (TestGroup testGroup = open(target)) {
            int[] oneBusy = new int[2 * target.ranks() + 1];
            oneBusy[1] = LARGE;
            List<CollectiveCase> all = new ArrayList<>();
            for (CollectiveOp op : COUNTED) {
                all.add(CollectiveCase.uneven(testGroup, op, DataType.FP32, 0));
                all.add(CollectiveCase.uneven(testGroup, op, DataType.BF16, oneBusy)
                        .unaligned());
                all.add(CollectiveCase.uneven(
                        testGroup, op, op.sums() ? DataType.INT64 : DataType.UINT8, 3, 1, 0, 1001, 2));
            }
            CollectiveCase.checkAll(testGroup, all);
        }
    }

    @OnTargets
    void megabytesInRoundsOfTheDefaultSize(Target target) {
        int ranks = target.ranksOr(3);
        try (TestGroup testGroup = TestGroup.open(target, GroupSpec.builder(), ranks)) {
            List<CollectiveCase> all = new ArrayList<>();
            for (CollectiveOp op : CollectiveOp.values()) {
                all.add(CollectiveCase.even(testGroup, op, DataType.INT64, op == ALL_REDUCE ? 600_001 : 100_001));
            }
            all.add(CollectiveCase.even(testGroup, ALL_REDUCE, DataType.FP32, 16_384));
            CollectiveCase.checkAll(testGroup, all);
        }
    }

    @OnTargets
    void allReduceInPlaceAndFromTheWindow(Target target) {
        int offset = 80;
        try (TestGroup testGroup =
                open(target, GroupSpec.builder().channelBytes(8L * LARGE + 2 * offset), target.ranks())) {
            List<CollectiveCase> all = new ArrayList<>();
            for (int length : new int[] {1, 1023, LARGE}) {
                for (DataType type : List.of(DataType.BF16, DataType.INT64)) {
                    all.add(CollectiveCase.even(testGroup, ALL_REDUCE, type, length)
                            .unaligned()
                            .inPlace());
                    // Each of these overwrites the last one's input as soon as that call is over on its own rank.
                    all.add(CollectiveCase.even(testGroup, ALL_REDUCE, type, length)
                            .inWindow(0));
                    all.add(CollectiveCase.even(testGroup, ALL_REDUCE, type, length)
                            .inPlaceInWindow(offset));
                    all.add(CollectiveCase.even(testGroup, ALL_REDUCE, type, length)
                            .unaligned()
                            .inWindow(offset));
                }
            }
            COUNTED.forEach(op -> all.add(
                    CollectiveCase.even(testGroup, op, DataType.FP32, 515).inWindow(4)));
            CollectiveCase.checkAll(testGroup, all);
        }
    }

    /** CPU ranks then sum in halves. The lengths end on, just before and just after a chunk, a half and a piece. */
    @OnTargets(paths = DataPath.FULL)
    void twoRanksSumAnyLengthAmongOtherCalls(Target target) {
        int chunk = 512 << 10;
        try (TestGroup testGroup = TestGroup.open(target, GroupSpec.builder(), 2)) {
            List<CollectiveCase> all = new ArrayList<>();
            for (int bytes : new int[] {16 << 10, chunk / 4, chunk, chunk + 512, 3 * chunk}) {
                for (int more = -1; more <= 1; more++) {
                    DataType type = SUMMED.get(all.size() % SUMMED.size());
                    int length = bytes / type.bytes() + more;
                    all.add(CollectiveCase.even(testGroup, ALL_REDUCE, type, length));
                    all.add(CollectiveCase.even(testGroup, ALL_REDUCE, type, length)
                            .unaligned()
                            .inPlace());
                    all.add(CollectiveCase.even(testGroup, COUNTED.get(more + 1), type, 1001));
                }
            }
            // So large an output is stored around the cache.
            all.add(CollectiveCase.even(testGroup, ALL_REDUCE, DataType.INT64, (1 << 20) + 3));
            CollectiveCase.checkAll(testGroup, all);
        }
    }

    @OnTargets(paths = DataPath.FULL)
    void anIslandSumsInFp32AndRoundsOnce(Target target) {
        try (TestGroup testGroup = open(target, GroupSpec.builder(), 5)) {
            for (CollectiveOp op : List.of(ALL_REDUCE, REDUCE_SCATTER)) {
                for (int part : new int[] {9, largePart(testGroup, op)}) {
                    CollectiveCase collectiveCase = CollectiveCase.even(testGroup, op, DataType.BF16, part);
                    testGroup.run(rank -> {
                        CollectiveCase.RankCall rankCall = collectiveCase.forRank(rank);
                        HostTensor values = HostTensor.zeros(DataType.BF16, rankCall.input.elements());
                        // In BF16, 256 + 1 is 256.
                        IntStream.range(0, values.elements())
                                .forEach(i -> values.setFloat(i, i % 5 == rank.rank() ? 256 : 1));
                        rankCall.load(values);
                        rankCall.call();
                        rankCall.fetch();
                        assertThat(rankCall.fetchedOutput().floats()).containsOnly(260);
                    });
                }
            }
        }
    }

    @OnTargets
    void minimaAndMaximaOfEveryTypeWhereverTheInputIs(Target target) {
        int offset = 80;
        // Two ranks have schedules of their own.
        for (int ranks : List.of(target.ranks(), target.ranksOr(2))) {
            try (TestGroup testGroup = open(target, GroupSpec.builder().channelBytes(8L * LARGE + 2 * offset), ranks)) {
                List<CollectiveCase> all = new ArrayList<>();
                for (DataType type : SUMMED) {
                    for (Reduction reduction : EXTREMA) {
                        IntFunction<CollectiveCase> of =
                                length -> CollectiveCase.even(testGroup, ALL_REDUCE, type, length)
                                        .reducedBy(reduction);
                        int large = reduction == Reduction.MIN ? LARGE : 1023;
                        all.addAll(List.of(
                                of.apply(0),
                                of.apply(1),
                                of.apply(LARGE),
                                of.apply(333).unaligned(),
                                of.apply(large).unaligned().inPlace(),
                                of.apply(LARGE + 1023 - large).inWindow(0),
                                of.apply(large).inPlaceInWindow(offset)));
                    }
                    // A call that names no reduction sums again.
                    all.add(CollectiveCase.even(testGroup, REDUCE_SCATTER, type, 77));
                    all.add(CollectiveCase.even(testGroup, ALL_REDUCE, type, 77));
                }
                CollectiveCase.checkAll(testGroup, all);
            }
        }
    }

    @OnTargets
    void minimaAndMaximaOfAMegabyte(Target target) {
        try (TestGroup testGroup = TestGroup.open(target, GroupSpec.builder(), target.ranksOr(3))) {
            CollectiveCase.checkAll(
                    testGroup,
                    List.of(
                            CollectiveCase.even(testGroup, ALL_REDUCE, DataType.FP32, (1 << 18) + 1)
                                    .reducedBy(Reduction.MIN),
                            CollectiveCase.even(testGroup, ALL_REDUCE, DataType.INT64, (1 << 17) + 1)
                                    .reducedBy(Reduction.MAX)));
        }
    }

    /** Element i is one of the values on a single rank, and another on all the other ranks. Every pair occurs. */
    @OnTargets(threadsOnly = true)
    void minimaAndMaximaOfNanInfinitiesZerosAndExtremeIntegers(Target target) {
        float[] floats = {
            Float.NaN, Float.POSITIVE_INFINITY, Float.NEGATIVE_INFINITY, 0f, -0f, 1, -1, 0x1p-24f, -0x1p-133f
        };
        try (TestGroup testGroup = open(target)) {
            int pairs = floats.length * floats.length;
            for (DataType type : SUMMED) {
                long max = type == DataType.INT32 ? Integer.MAX_VALUE : Long.MAX_VALUE;
                long[] integers = {max, max - 1, -max, -max - 1, 0, 1, -1, max / 2, max / 2 + 1};
                for (Reduction reduction : EXTREMA) {
                    CollectiveCase collectiveCase = CollectiveCase.even(
                                    testGroup, ALL_REDUCE, type, pairs * target.ranks())
                            .reducedBy(reduction);
                    testGroup.run(rank -> {
                        CollectiveCase.RankCall rankCall = collectiveCase.forRank(rank);
                        HostTensor values = HostTensor.zeros(type, rankCall.input.elements());
                        for (int i = 0; i < values.elements(); i++) {
                            int which = (i / pairs == rank.rank() ? i / floats.length : i) % floats.length;
                            if (type.isWideFloat()) {
                                values.setFloat(i, floats[which]);
                            } else {
                                values.setLong(i, integers[which]);
                            }
                        }
                        rankCall.load(values);
                        rankCall.call();
                        rankCall.fetch();
                    });
                    collectiveCase.check();
                }
            }
        }
    }

    @OnTargets
    void theSameInputsGiveTheSameBitsEveryTime(Target target) {
        try (TestGroup testGroup = open(target)) {
            CollectiveCase collectiveCase = CollectiveCase.even(testGroup, ALL_REDUCE, DataType.FP32, 9001);
            List<ByteBuffer> sums = new ArrayList<>();
            for (int i = 0; i < 4; i++) {
                CollectiveCase.checkAll(testGroup, List.of(collectiveCase));
                sums.add(collectiveCase
                        .forRank(testGroup.ranks().get(testGroup.firstLocalRank()))
                        .fetchedOutput()
                        .bytes());
            }
            assertThat(sums).containsOnly(sums.get(0));
        }
    }

    @OnTargets
    void noRankLeavesABarrierBeforeAllHaveCome(Target target) {
        try (TestGroup testGroup = open(target)) {
            for (int late = 0; late < target.ranks(); late++) {
                // Processes that share a GPU would take longer to get through a barrier that did not hold.
                testGroup.callWithLateRank(
                        late,
                        SuiteJob.isEnabled() ? 50 : 5,
                        rank -> {
                            rank.collectives().barrier();
                            rank.check();
                        },
                        (rank, left) -> assertThat(left)
                                .as("rank %d has left", rank.rank())
                                .isFalse());
            }
        }
    }

    @OnTargets
    void collectivesMixWithDispatchAndCombine(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        try (TestGroup testGroup = open(target, TestGroup.spec(target, inputs), target.ranks())) {
            CollectiveCase before = CollectiveCase.even(testGroup, REDUCE_SCATTER, DataType.BF16, 300);
            CollectiveCase between = CollectiveCase.even(testGroup, ALL_REDUCE, DataType.FP32, LARGE);
            CollectiveCase after = CollectiveCase.uneven(testGroup, ALL_TO_ALL, DataType.INT32, 5, 0, 900);
            for (DispatchOptions options : testGroup.layoutVariants()) {
                List<RankStep> steps = testGroup.prepare(inputs, options);
                testGroup.runOnEach(steps, step -> {
                    long seed = options.layout().ordinal();
                    before.forRank(step.group).run(seed);
                    between.forRank(step.group).load(seed);
                    after.forRank(step.group).load(seed);
                    step.dispatch();
                    between.forRank(step.group).call();
                    step.checkDispatchAndRunExperts();
                    step.combine();
                    after.forRank(step.group).call();
                    step.group.collectives().barrier();
                    between.forRank(step.group).fetch();
                    after.forRank(step.group).fetch();
                    step.checkCombine();
                    step.group.check();
                });
                List.of(before, between, after).forEach(CollectiveCase::check);
            }
        }
    }

    @OnTargets
    void graphsReplayWithChangingInputsBetweenPlainCalls(Target target) {
        try (TestGroup testGroup = open(target, GroupSpec.builder().channelBytes(4096), target.ranks());
                GraphRecorder graphRecorder = new GraphRecorder(testGroup)) {
            List<CollectiveCase> recorded = List.of(
                    CollectiveCase.even(testGroup, ALL_REDUCE, DataType.BF16, 333),
                    CollectiveCase.even(testGroup, ALL_REDUCE, DataType.INT32, 9001)
                            .inPlace(),
                    CollectiveCase.even(testGroup, ALL_REDUCE, DataType.FP32, 1024)
                            .inWindow(0),
                    CollectiveCase.even(testGroup, ALL_REDUCE, DataType.FP16, 333)
                            .reducedBy(Reduction.MAX),
                    CollectiveCase.uneven(testGroup, ALL_GATHER, DataType.UINT8, 7, 0, 300),
                    CollectiveCase.even(testGroup, REDUCE_SCATTER, DataType.FP16, 65),
                    CollectiveCase.uneven(testGroup, ALL_TO_ALL, DataType.INT64, 1, 40, 0));
            CollectiveCase plain = CollectiveCase.even(testGroup, ALL_GATHER, DataType.FP32, 5);
            List<Runnable> replays = testGroup.mapOnCallingThread(rank -> graphRecorder.record(rank, rank, () -> {
                recorded.forEach(collectiveCase -> collectiveCase.forRank(rank).call());
                rank.collectives().barrier();
            }));
            for (int replay = 0; replay < Targets.size(12, 4); replay++) {
                int seed = replay;
                testGroup.run(rank -> {
                    recorded.forEach(
                            collectiveCase -> collectiveCase.forRank(rank).load(seed));
                    replays.get(rank.rank()).run();
                    recorded.forEach(
                            collectiveCase -> collectiveCase.forRank(rank).fetch());
                });
                recorded.forEach(CollectiveCase::check);
                // Now and then, so that a graph starts after an odd and after an even number of rounds.
                CollectiveCase.checkAll(testGroup, replay % 3 == 0 ? List.of(plain) : List.of());
            }
        }
    }
}
