package io.ep4j.internal.contract;

import static io.ep4j.internal.cli.reference.Collective.ALL_GATHER;
import static io.ep4j.internal.cli.reference.Collective.ALL_REDUCE;
import static io.ep4j.internal.cli.reference.Collective.ALL_TO_ALL;
import static io.ep4j.internal.cli.reference.Collective.REDUCE_SCATTER;
import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.GroupSpec;
import io.ep4j.internal.cli.reference.Collective;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.Exchange;
import io.ep4j.internal.contract.harness.Job;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.Recipe;
import io.ep4j.internal.contract.harness.Recordings;
import io.ep4j.internal.contract.harness.Rig;
import io.ep4j.internal.contract.harness.Step;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.topology.DataPath;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;

/** The collectives, on groups without experts unless a test says otherwise. */
class CollectivesTest {
    /** Several small rounds' worth of any type. */
    static final int LARGE = Targets.size(40_001, 10_001);

    private static final List<DataType> SUMMED =
            List.of(DataType.FP32, DataType.BF16, DataType.INT32, DataType.FP16, DataType.INT64);
    private static final List<Collective> COUNTED = List.of(ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL);

    /** Opens a group whose rounds are small, so that a short message takes many. */
    static Rig open(Target target, GroupSpec.Builder spec, int ranks) {
        return Rig.open(target, spec, ranks, target.options(ranks).with("collectives.round-size", "16KiB"));
    }

    private static Rig open(Target target) {
        return open(target, GroupSpec.builder(), target.ranks());
    }

    /** Returns a part that makes the longer of a rank's two tensors about {@link #LARGE}. */
    private static int largePart(Rig rig, Collective op) {
        return op == ALL_REDUCE ? LARGE : (LARGE / rig.ranks().size()) | 1;
    }

    @OnTargets
    void oneToNineRanksAndLengthsZeroOneOddAndLarge(Target target) {
        for (int ranks = target.ranksOr(1); ranks <= target.ranksOr(9); ranks++) {
            try (Rig rig = open(target, GroupSpec.withoutExperts().toBuilder(), ranks)) {
                List<Exchange> all = new ArrayList<>();
                for (Collective op : Collective.values()) {
                    for (int part : new int[] {0, 1, 77, largePart(rig, op)}) {
                        all.add(Exchange.even(rig, op, SUMMED.get((ranks + all.size()) % SUMMED.size()), part));
                    }
                }
                for (Collective op : COUNTED) {
                    DataType type = SUMMED.get((ranks + all.size()) % SUMMED.size());
                    all.add(Exchange.uneven(rig, op, type, 33, 0, largePart(rig, op), 1, 640));
                }
                Exchange.checkAll(rig, all);
            }
        }
    }

    @OnTargets
    void everyTypeAlignedOrNot(Target target) {
        try (Rig rig = open(target)) {
            List<Exchange> all = new ArrayList<>();
            for (Collective op : Collective.values()) {
                for (DataType type : op.sums() ? SUMMED : List.of(DataType.values())) {
                    all.add(Exchange.even(rig, op, type, 528));
                    all.add(Exchange.even(rig, op, type, largePart(rig, op) / 2).unaligned());
                }
            }
            Exchange.checkAll(rig, all);
        }
    }

    @OnTargets
    void countsThatAreAllZeroOrLopsided(Target target) {
        try (Rig rig = open(target)) {
            int[] oneBusy = new int[2 * target.ranks() + 1];
            oneBusy[1] = LARGE;
            List<Exchange> all = new ArrayList<>();
            for (Collective op : COUNTED) {
                all.add(Exchange.uneven(rig, op, DataType.FP32, 0));
                all.add(Exchange.uneven(rig, op, DataType.BF16, oneBusy).unaligned());
                all.add(Exchange.uneven(rig, op, op.sums() ? DataType.INT64 : DataType.UINT8, 3, 1, 0, 1001, 2));
            }
            Exchange.checkAll(rig, all);
        }
    }

    @OnTargets
    void megabytesInRoundsOfTheDefaultSize(Target target) {
        int ranks = target.ranksOr(3);
        try (Rig rig = Rig.open(target, GroupSpec.builder(), ranks)) {
            List<Exchange> all = new ArrayList<>();
            for (Collective op : Collective.values()) {
                all.add(Exchange.even(rig, op, DataType.INT64, op == ALL_REDUCE ? 600_001 : 100_001));
            }
            all.add(Exchange.even(rig, ALL_REDUCE, DataType.FP32, 16_384));
            Exchange.checkAll(rig, all);
        }
    }

    @OnTargets
    void allReduceInPlaceAndFromTheWindow(Target target) {
        int offset = 80;
        try (Rig rig = open(target, GroupSpec.builder().channelBytes(8L * LARGE + 2 * offset), target.ranks())) {
            List<Exchange> all = new ArrayList<>();
            for (int length : new int[] {1, 1023, LARGE}) {
                for (DataType type : List.of(DataType.BF16, DataType.INT64)) {
                    all.add(Exchange.even(rig, ALL_REDUCE, type, length)
                            .unaligned()
                            .inPlace());
                    // Each of these overwrites the last one's input as soon as that call is over on its own rank.
                    all.add(Exchange.even(rig, ALL_REDUCE, type, length).inWindow(0));
                    all.add(Exchange.even(rig, ALL_REDUCE, type, length).inPlaceInWindow(offset));
                    all.add(Exchange.even(rig, ALL_REDUCE, type, length)
                            .unaligned()
                            .inWindow(offset));
                }
            }
            COUNTED.forEach(
                    op -> all.add(Exchange.even(rig, op, DataType.FP32, 515).inWindow(4)));
            Exchange.checkAll(rig, all);
        }
    }

    /** CPU ranks then sum in halves. The lengths end on, just before and just after a chunk, a half and a piece. */
    @OnTargets(paths = DataPath.FULL)
    void twoRanksSumAnyLengthAmongOtherCalls(Target target) {
        int chunk = 512 << 10;
        try (Rig rig = Rig.open(target, GroupSpec.builder(), 2)) {
            List<Exchange> all = new ArrayList<>();
            for (int bytes : new int[] {16 << 10, chunk / 4, chunk, chunk + 512, 3 * chunk}) {
                for (int more = -1; more <= 1; more++) {
                    DataType type = SUMMED.get(all.size() % SUMMED.size());
                    int length = bytes / type.bytes() + more;
                    all.add(Exchange.even(rig, ALL_REDUCE, type, length));
                    all.add(Exchange.even(rig, ALL_REDUCE, type, length)
                            .unaligned()
                            .inPlace());
                    all.add(Exchange.even(rig, COUNTED.get(more + 1), type, 1001));
                }
            }
            // So large an output is stored around the cache.
            all.add(Exchange.even(rig, ALL_REDUCE, DataType.INT64, (1 << 20) + 3));
            Exchange.checkAll(rig, all);
        }
    }

    @OnTargets(paths = DataPath.FULL)
    void anIslandSumsInFp32AndRoundsOnce(Target target) {
        try (Rig rig = open(target, GroupSpec.builder(), 5)) {
            for (Collective op : List.of(ALL_REDUCE, REDUCE_SCATTER)) {
                for (int part : new int[] {9, largePart(rig, op)}) {
                    Exchange exchange = Exchange.even(rig, op, DataType.BF16, part);
                    rig.run(rank -> {
                        Exchange.End end = exchange.on(rank);
                        HostTensor values = HostTensor.zeros(DataType.BF16, end.input.elements());
                        // In BF16, 256 + 1 is 256.
                        IntStream.range(0, values.elements())
                                .forEach(i -> values.setFloat(i, i % 5 == rank.rank() ? 256 : 1));
                        end.load(values);
                        end.call();
                        end.fetch();
                        assertThat(end.got().floats()).containsOnly(260);
                    });
                }
            }
        }
    }

    @OnTargets
    void theSameInputsGiveTheSameBitsEveryTime(Target target) {
        try (Rig rig = open(target)) {
            Exchange exchange = Exchange.even(rig, ALL_REDUCE, DataType.FP32, 9001);
            List<ByteBuffer> sums = new ArrayList<>();
            for (int i = 0; i < 4; i++) {
                Exchange.checkAll(rig, List.of(exchange));
                sums.add(exchange.on(rig.ranks().get(rig.firstOwnRank())).got().bytes());
            }
            assertThat(sums).containsOnly(sums.get(0));
        }
    }

    @OnTargets
    void noRankLeavesABarrierBeforeAllHaveCome(Target target) {
        try (Rig rig = open(target)) {
            for (int late = 0; late < target.ranks(); late++) {
                // Processes that share a GPU would take longer to get through a barrier that did not hold.
                rig.holdBack(
                        late,
                        Job.isOn() ? 50 : 5,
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
        Inputs.Stored inputs = Recipe.on(target).build();
        try (Rig rig = open(target, Rig.spec(target, inputs), target.ranks())) {
            Exchange before = Exchange.even(rig, REDUCE_SCATTER, DataType.BF16, 300);
            Exchange between = Exchange.even(rig, ALL_REDUCE, DataType.FP32, LARGE);
            Exchange after = Exchange.uneven(rig, ALL_TO_ALL, DataType.INT32, 5, 0, 900);
            for (DispatchOptions options : rig.layouts()) {
                List<Step> steps = rig.prepare(inputs, options);
                rig.each(steps, step -> {
                    long seed = options.layout().ordinal();
                    before.on(step.group).run(seed);
                    between.on(step.group).load(seed);
                    after.on(step.group).load(seed);
                    step.dispatch();
                    between.on(step.group).call();
                    step.checkDispatchAndRunExperts();
                    step.combine();
                    after.on(step.group).call();
                    step.group.collectives().barrier();
                    between.on(step.group).fetch();
                    after.on(step.group).fetch();
                    step.checkCombine();
                    step.group.check();
                });
                List.of(before, between, after).forEach(Exchange::check);
            }
        }
    }

    @OnTargets
    void graphsReplayWithChangingInputsBetweenPlainCalls(Target target) {
        try (Rig rig = open(target, GroupSpec.builder().channelBytes(4096), target.ranks());
                Recordings recordings = new Recordings(rig)) {
            List<Exchange> recorded = List.of(
                    Exchange.even(rig, ALL_REDUCE, DataType.BF16, 333),
                    Exchange.even(rig, ALL_REDUCE, DataType.INT32, 9001).inPlace(),
                    Exchange.even(rig, ALL_REDUCE, DataType.FP32, 1024).inWindow(0),
                    Exchange.uneven(rig, ALL_GATHER, DataType.UINT8, 7, 0, 300),
                    Exchange.even(rig, REDUCE_SCATTER, DataType.FP16, 65),
                    Exchange.uneven(rig, ALL_TO_ALL, DataType.INT64, 1, 40, 0));
            Exchange plain = Exchange.even(rig, ALL_GATHER, DataType.FP32, 5);
            List<Runnable> replays = rig.mapHere(rank -> recordings.record(rank, rank, () -> {
                recorded.forEach(exchange -> exchange.on(rank).call());
                rank.collectives().barrier();
            }));
            for (int replay = 0; replay < Targets.size(12, 4); replay++) {
                int seed = replay;
                rig.run(rank -> {
                    recorded.forEach(exchange -> exchange.on(rank).load(seed));
                    replays.get(rank.rank()).run();
                    recorded.forEach(exchange -> exchange.on(rank).fetch());
                });
                recorded.forEach(Exchange::check);
                // Now and then, so that a graph starts after an odd and after an even number of rounds.
                Exchange.checkAll(rig, replay % 3 == 0 ? List.of(plain) : List.of());
            }
        }
    }
}
