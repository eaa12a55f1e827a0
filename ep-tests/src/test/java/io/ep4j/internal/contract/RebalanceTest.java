package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.ep4j.BadCallException;
import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.ExpertGroup;
import io.ep4j.ExpertTransfer;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Load;
import io.ep4j.Rebalance;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.CollectiveOp;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.CollectiveCase;
import io.ep4j.internal.contract.harness.GraphRecorder;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.PlacementReference;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.SplittableRandom;
import java.util.function.IntFunction;
import java.util.function.IntUnaryOperator;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Moving experts' weights by a list of transfers, and the whole cycle from the load to a new placement. */
class RebalanceTest {
    /** Each rank's slots take several small rounds. */
    private static final int LARGE = Targets.size(20_001, 9_001);

    /** A tensor of expert slots on each rank, inside memory whose every byte is checked. */
    private static final class Weights {
        private static final int GUARD = 64;

        private final TestGroup testGroup;
        private final DataType type;
        private final int slotElements;
        private final int stride;
        private final IntUnaryOperator slots;
        private final IntUnaryOperator start;
        private final List<Tensor> memory;

        /** What each rank's memory should hold. */
        private List<byte[]> expected = List.of();

        /** With a gap between the slots, each rank's tensor is also unaligned in its own way. */
        Weights(TestGroup testGroup, DataType type, IntUnaryOperator slots, int slotElements, int gap) {
            this.testGroup = testGroup;
            this.type = type;
            this.slots = slots;
            this.slotElements = slotElements;
            stride = slotElements + gap;
            start = rank -> GUARD + (gap == 0 ? 0 : rank % 4 * type.bytes());
            memory = testGroup.mapOnCallingThread(rank -> rank.allocate(DataType.UINT8, memoryBytes(rank.rank())));
            fill(0);
        }

        /** Gives every rank's memory new random bits. */
        void fill(long seed) {
            SplittableRandom random = new SplittableRandom(Targets.seed() + seed);
            expected = IntStream.range(0, testGroup.ranks().size())
                    .mapToObj(rank -> new byte[memoryBytes(rank)])
                    .toList();
            expected.forEach(random::nextBytes);
            testGroup.run(rank -> {
                HostTensor values = HostTensor.zeros(DataType.UINT8, memoryBytes(rank.rank()));
                values.bytes().put(expected.get(rank.rank()));
                rank.copy(values.view(), memory.get(rank.rank()));
            });
        }

        Tensor of(ExpertGroup rank) {
            Tensor bytes = memory.get(rank.rank());
            long address = bytes.address() + slotAt(rank.rank(), 0);
            return Tensor.ofAddress(address, bytes.device(), type, slots.applyAsInt(rank.rank()), 1, slotElements)
                    .withStrides(stride, slotElements, 1);
        }

        List<ExpertTransfer> randomTransfers(long seed) {
            Random random = new Random(Targets.seed() + seed);
            List<int[]> all = new ArrayList<>();
            for (int rank = 0; rank < expected.size(); rank++) {
                for (int slot = 0; slot < slots.applyAsInt(rank); slot++) {
                    all.add(new int[] {rank, slot});
                }
            }
            List<ExpertTransfer> transfers = new ArrayList<>();
            for (int[] to : all) {
                int expert = random.nextInt(all.size());
                if (random.nextInt(4) > 0) {
                    transfers.add(new ExpertTransfer(expert, all.get(expert)[0], all.get(expert)[1], to[0], to[1]));
                }
            }
            Collections.shuffle(transfers, random);
            return transfers;
        }

        void expect(List<ExpertTransfer> transfers) {
            List<byte[]> before = expected.stream().map(byte[]::clone).toList();
            for (ExpertTransfer transfer : transfers) {
                System.arraycopy(
                        before.get(transfer.fromRank()),
                        slotAt(transfer.fromRank(), transfer.fromSlot()),
                        expected.get(transfer.toRank()),
                        slotAt(transfer.toRank(), transfer.toSlot()),
                        slotElements * type.bytes());
            }
        }

        /** Moves by each list in turn, with no wait in between, and then checks. */
        void move(List<List<ExpertTransfer>> lists) {
            testGroup.run(rank -> {
                lists.forEach(transfers -> rank.collectives().moveExperts(transfers, of(rank)));
                rank.check();
            });
            lists.forEach(this::expect);
            check();
        }

        void check() {
            testGroup.run(rank -> assertThat(HostTensor.download(rank, memory.get(rank.rank()))
                            .bytes()
                            .mismatch(ByteBuffer.wrap(expected.get(rank.rank()))))
                    .as("the first wrong byte of rank %d, whose slots have %d of %s", rank.rank(), slotElements, type)
                    .isEqualTo(-1));
        }

        private int slotAt(int rank, int slot) {
            return start.applyAsInt(rank) + slot * stride * type.bytes();
        }

        private int memoryBytes(int rank) {
            return slotAt(rank, slots.applyAsInt(rank)) + GUARD;
        }
    }

    private static TestGroup open(Target target, int ranks) {
        return CollectivesTest.open(target, GroupSpec.builder(), ranks);
    }

    /** Returns a cycle through the first slots of all ranks. Each transfer reads what the one before it writes. */
    private static List<ExpertTransfer> cycle(int ranks, int slots) {
        int all = ranks * slots;
        return IntStream.range(0, all)
                .mapToObj(i -> new ExpertTransfer(i, i % ranks, i / ranks, (i + 1) % ranks, (i + 1) % all / ranks))
                .toList();
    }

    @OnTargets
    void swapsChainsCyclesAndCopiesOfOneSlot(Target target) {
        int ranks = target.ranks();
        int last = ranks - 1;
        List<List<ExpertTransfer>> lists = List.of(
                List.of(),
                List.of(new ExpertTransfer(0, 0, 1, 0, 1)),
                List.of(new ExpertTransfer(0, 0, 0, 0, 2), new ExpertTransfer(1, 0, 2, 0, 0)),
                List.of(new ExpertTransfer(0, 0, 1, last, 2), new ExpertTransfer(1, last, 2, 0, 1)),
                cycle(ranks, 3).subList(1, 3 * ranks),
                cycle(ranks, 3),
                IntStream.range(0, ranks)
                        .mapToObj(rank -> new ExpertTransfer(7, last, 0, rank, 1))
                        .toList());
        try (TestGroup testGroup = open(target, ranks)) {
            Weights weights = new Weights(testGroup, DataType.BF16, rank -> 3, LARGE, 0);
            lists.forEach(transfers -> weights.move(List.of(transfers)));
        }
    }

    @OnTargets
    void randomListsOfEveryTypeSizeAndStrideOnRanksWithDifferentSlots(Target target) {
        int[] sizes = {0, 1, 77, 1024, LARGE / 4};
        for (int ranks : List.of(target.ranksOr(1), target.ranksOr(2), target.ranksOr(7))) {
            if (ranks == 1 && !target.isOneIsland()) {
                continue;
            }
            try (TestGroup testGroup = open(target, ranks)) {
                for (int i = 0; i < 2 * sizes.length; i++) {
                    DataType type = DataType.values()[(i + ranks) % DataType.values().length];
                    // Rank 2 has no slots, and rank 0 has more than one launch can move.
                    Weights weights = new Weights(
                            testGroup,
                            type,
                            rank -> rank == 0 ? 30 : rank == 2 ? 0 : rank + 1,
                            sizes[i / 2],
                            i % 2 * 3);
                    weights.move(List.of(weights.randomTransfers(i), weights.randomTransfers(-1 - i)));
                }
            }
        }
    }

    @OnTargets
    void megabytesInRoundsOfTheDefaultSize(Target target) {
        int ranks = target.ranksOr(3);
        try (TestGroup testGroup = TestGroup.open(target, GroupSpec.builder(), ranks)) {
            new Weights(testGroup, DataType.FP32, rank -> 2, (1 << 20) + 5, 0).move(List.of(cycle(ranks, 2)));
        }
    }

    /** With the smallest buffers, each round holds 512 bytes for each rank. */
    @OnTargets
    void moreTransfersThanARoundHasVectorsOrBytes(Target target) {
        int ranks = target.ranksOr(2);
        int tooMany = 512 * ranks + 1;
        GroupOptions options = target.options(ranks).with("collectives.round-size", "1B");
        try (TestGroup testGroup = TestGroup.open(target, GroupSpec.builder(), ranks, options)) {
            Weights weights = new Weights(testGroup, DataType.UINT8, rank -> tooMany, 11, 0);
            List<String> errors = testGroup.map(rank ->
                    rejection(rank, cycle(ranks, rank.rank() == 1 ? tooMany : 1), weights.of(rank)));
            assertThat(errors).containsOnly(errors.get(0));
            assertThat(errors.get(0)).contains(tooMany + " transfers", "collectives.round-size");
            weights.move(List.of(cycle(ranks, tooMany / 4)));
        }
    }

    @OnTargets
    void aGraphReplaysItsOwnListAmongOtherCalls(Target target) {
        try (TestGroup testGroup = open(target, target.ranks());
                GraphRecorder graphRecorder = new GraphRecorder(testGroup)) {
            Weights weights = new Weights(testGroup, DataType.FP16, rank -> 3, LARGE, 0);
            CollectiveCase sum = CollectiveCase.even(testGroup, CollectiveOp.ALL_REDUCE, DataType.FP32, 5001);
            List<ExpertTransfer> recorded = weights.randomTransfers(0);
            List<Runnable> replays = testGroup.mapOnCallingThread(rank ->
                    graphRecorder.record(rank, rank, () -> rank.collectives().moveExperts(recorded, weights.of(rank))));
            for (int replay = 1; replay <= 3; replay++) {
                weights.fill(replay);
                testGroup.run(rank -> {
                    sum.forRank(rank).load(1);
                    replays.get(rank.rank()).run();
                    sum.forRank(rank).call();
                    sum.forRank(rank).fetch();
                });
                sum.check();
                weights.expect(recorded);
                weights.move(List.of(weights.randomTransfers(replay)));
            }
        }
    }

    @OnTargets
    void aBadOrDifferentCallIsRejectedOnEveryRankAndChangesNothing(Target target) {
        int ranks = target.ranks();
        int last = ranks - 1;
        try (TestGroup testGroup = open(target, ranks)) {
            // A round then takes several launches, and the call takes several rounds.
            Weights weights = new Weights(testGroup, DataType.FP32, rank -> 19, 500, 0);
            List<ExpertTransfer> good = cycle(ranks, 18);
            Rejections rejections = new Rejections(testGroup, weights, good);
            rejections.ofAdded(new ExpertTransfer(0, ranks, 0, 0, 18), "from rank " + ranks, "0 to " + last);
            rejections.ofAdded(new ExpertTransfer(0, 0, 0, -1, 18), "to rank -1");
            rejections.ofAdded(new ExpertTransfer(0, 0, -1, 0, 18), "slot -1 of rank 0");
            rejections.ofAdded(new ExpertTransfer(0, 0, 0, 1, 0), "two transfers to slot 0 of rank 1");
            rejections.ofAdded(new ExpertTransfer(5, 0, 0, 0, 18), "experts 0 and 5");
            rejections.ofAdded(new ExpertTransfer(0, 0, 0, last, 19), "slot 19");
            rejections.ofAdded(new ExpertTransfer(0, 0, 0, 0, 18), "differs");
            rejections.of(List.of(), tensor -> tensor, "differs");
            rejections.of(good, tensor -> tensor.slice(0, 17), "slot 17");
            rejections.of(good, tensor -> tensor.withStrides(499, 500, 1), "stride of 499");
            rejections.of(good, tensor -> tensor.withStrides(1, 1, 19), "contiguous");
            rejections.of(good, tensor -> tensor.withScales(tensor), "scales");
            rejections.of(good, tensor -> view(tensor, DeviceId.cuda(63), DataType.FP32, 500), "cuda:63");
            rejections.of(good, tensor -> view(tensor, tensor.device(), DataType.INT32, 500), "differs");
            rejections.of(good, tensor -> view(tensor, tensor.device(), DataType.FP32, 499), "differs");
        }
    }

    /** Makes calls in which the last rank alone departs from a good call. */
    private record Rejections(TestGroup testGroup, Weights weights, List<ExpertTransfer> good) {
        void ofAdded(ExpertTransfer added, String... words) {
            of(Stream.concat(good.stream(), Stream.of(added)).toList(), tensor -> tensor, words);
        }

        void of(List<ExpertTransfer> transfers, UnaryOperator<Tensor> change, String... words) {
            int culprit = testGroup.ranks().size() - 1;
            List<String> errors = testGroup.map(rank -> rank.rank() == culprit
                    ? rejection(rank, transfers, change.apply(weights.of(rank)))
                    : rejection(rank, good, weights.of(rank)));
            assertThat(errors).containsOnly(errors.get(0));
            assertThat(errors.get(0)).startsWith("rank " + culprit + ":").contains(words);
            weights.check();
            weights.move(List.of(good));
        }
    }

    private static String rejection(ExpertGroup rank, List<ExpertTransfer> transfers, Tensor weights) {
        BadCallException error = catchThrowableOfType(BadCallException.class, () -> {
            rank.collectives().moveExperts(transfers, weights);
            rank.check();
        });
        rank.check();
        return error == null ? "no error" : error.getMessage();
    }

    private static Tensor view(Tensor tensor, DeviceId device, DataType type, long slotElements) {
        return Tensor.ofAddress(tensor.address(), device, type, tensor.size(0), slotElements);
    }

    /**
     * Each expert multiplies a row by its weights. A rank's experts use what its slots hold after the move, and the
     * combined results are compared with those of the weights that each expert was given at the start.
     */
    @OnTargets
    void aDispatchUnderTheNewPlacementFindsEachExpertsWeights(Target target) {
        int ranks = target.ranks();
        int experts = 3 * ranks;
        int hidden = 40;
        InputsBuilder inputsBuilder = InputsBuilder.ofRanks(ranks)
                .experts(experts)
                .topK(1)
                .hidden(hidden)
                .tokens(24);
        GroupSpec.Builder spec = TestGroup.spec(target, inputsBuilder.build()).spareSlots(ranks + 1);
        try (TestGroup testGroup = TestGroup.open(target, spec, ranks)) {
            ExpertGroup local = testGroup.ranks().get(testGroup.firstLocalRank());
            List<Tensor> weights = testGroup.mapOnCallingThread(rank -> {
                HostTensor values = HostTensor.zeros(DataType.FP32, rank.localExperts(), hidden);
                List<Integer> held = rank.placement().expertsOn(rank.rank());
                IntStream.range(0, held.size() * hidden)
                        .forEach(i -> values.setFloat(i, weight(held.get(i / hidden), i % hidden)));
                return values.upload(rank);
            });
            for (int hot : new int[] {0, experts - 1, 4}) {
                Inputs.Stored inputs = inputsBuilder
                        .seed(hot)
                        .router((token, k, drawn) -> token % 2 == 0 ? hot : drawn)
                        .build();
                Load before = local.load();
                step(testGroup, inputs, weights);
                List<Integer> moved = testGroup.map(rank -> {
                    Rebalance plan = rank.placement()
                            .rebalanced(rank.spec(), rank.load().since(before).tokensPerExpert());
                    rank.collectives().moveExperts(plan.transfers(), weights.get(rank.rank()));
                    rank.setPlacement(plan.placement());
                    return plan.transfers().size();
                });
                assertThat(moved).doesNotContain(0);
                assertThat(local.placement().expertsByRank())
                        .filteredOn(held -> held.contains(hot))
                        .hasSizeGreaterThan(1);
                step(testGroup, inputs, weights);
            }
        }
    }

    private static void step(TestGroup testGroup, Inputs.Stored inputs, List<Tensor> weights) {
        PlacementReference placement = PlacementReference.current(testGroup);
        List<RankStep> steps = placement.applyTo(
                testGroup.prepare(inputs, testGroup.layoutVariants().get(1)));
        testGroup.runOnEach(steps, RankStep::dispatch);
        testGroup.runOnEach(steps, step -> {
            HostTensor held = HostTensor.download(step.group, weights.get(step.rank()));
            step.referenceExperts = (slot, token) -> {
                float[] slotWeights =
                        held.row(placement.slots().local(step.rank(), slot)).floats();
                return multiplied(token, element -> slotWeights[element]);
            };
            step.checkDispatchAndRunExperts();
            step.referenceExperts =
                    (slot, token) -> multiplied(token, element -> weight(placement.expertIn(slot), element));
        });
        testGroup.runOnEach(steps, RankStep::combine);
        testGroup.runOnEach(steps, RankStep::checkCombine);
        testGroup.run(ExpertGroup::check);
    }

    private static float weight(int expert, int element) {
        return (expert + 1) * (element + 1) % 101 / 16f - 3;
    }

    private static float[] multiplied(float[] token, IntFunction<Float> weights) {
        float[] output = new float[token.length];
        IntStream.range(0, token.length).forEach(i -> output[i] = token[i] * weights.apply(i));
        return output;
    }
}
