package io.ep4j.internal.contract.harness;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.Collectives;
import io.ep4j.DataType;
import io.ep4j.ExpertGroup;
import io.ep4j.Reduction;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.CollectiveOp;
import io.ep4j.internal.cli.reference.ExpectedSum;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.UUID;
import java.util.function.IntBinaryOperator;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/**
 * One collective call on all ranks, with its tensors, seeded inputs and expected outputs.
 *
 * <p>Create it while no call is in flight. Each rank then uses its {@link RankCall} to load its input, make the call
 * and fetch its output. Finally, one thread calls {@link #check} for all ranks.
 */
public final class CollectiveCase {
    /** The number of guard bytes before and after each tensor, which no call may change. */
    private static final int GUARD = 64;

    private static final byte UNWRITTEN = 0x71;

    private final TestGroup testGroup;
    private final CollectiveOp op;
    private final DataType type;
    private final long[][] counts;
    private final List<RankCall> rankCalls;
    private Reduction reduction = Reduction.SUM;
    private String variant = "";

    private CollectiveCase(TestGroup testGroup, CollectiveOp op, DataType type, IntBinaryOperator count, boolean even) {
        this.testGroup = testGroup;
        this.op = op;
        this.type = type;
        int ranks = testGroup.ranks().size();
        counts = new long[ranks][ranks];
        for (int i = 0; i < ranks * ranks; i++) {
            counts[i / ranks][i % ranks] = count.applyAsInt(i / ranks, i % ranks);
        }
        rankCalls = testGroup.mapOnCallingThread(rank -> new RankCall(rank, even));
    }

    /** Returns a call without counts, in which each rank has {@code part} elements for every rank. */
    public static CollectiveCase even(TestGroup testGroup, CollectiveOp op, DataType type, int part) {
        return new CollectiveCase(testGroup, op, type, (source, target) -> part, true);
    }

    /** Returns a call with counts. The counts cycle through {@code parts}. */
    public static CollectiveCase uneven(TestGroup testGroup, CollectiveOp op, DataType type, int... parts) {
        IntBinaryOperator partIndex = switch (op) {
            case ALL_GATHER -> (source, target) -> source;
            case REDUCE_SCATTER -> (source, target) -> target;
            case ALL_TO_ALL -> (source, target) -> 2 * source + target;
            case ALL_REDUCE -> throw new IllegalArgumentException("all-reduce takes no counts");
        };
        return new CollectiveCase(
                testGroup, op, type, (s, t) -> parts[partIndex.applyAsInt(s, t) % parts.length], false);
    }

    /** Runs the calls one after another, with no barrier between them, and then checks them all. */
    public static void checkAll(TestGroup testGroup, List<CollectiveCase> cases) {
        testGroup.run(rank -> {
            for (int i = 0; i < cases.size(); i++) {
                cases.get(i).forRank(rank).run(i);
            }
            rank.check();
        });
        cases.forEach(CollectiveCase::check);
    }

    /** Moves each tensor a few elements off its aligned address, by a different number on each rank. */
    public CollectiveCase unaligned() {
        variant += ", unaligned";
        for (RankCall rankCall : rankCalls) {
            rankCall.input = viewAt(rankCall.input, (long) type.bytes() * ((rankCall.rank + 1) % 4));
            rankCall.output = viewAt(rankCall.output, (long) type.bytes() * ((rankCall.rank + 3) % 5));
        }
        return this;
    }

    /** Makes an all-reduce take a minimum or a maximum. Floats are then random bits too, so some are NaN. */
    public CollectiveCase reducedBy(Reduction value) {
        variant += ", " + value;
        reduction = value;
        rankCalls.forEach(rankCall -> rankCall.reduction = value);
        return this;
    }

    public CollectiveCase inPlace() {
        variant += ", in place";
        rankCalls.forEach(rankCall -> rankCall.input = rankCall.output);
        return this;
    }

    /** Moves every input into the channel window, at this offset in bytes. */
    public CollectiveCase inWindow(long offset) {
        variant += ", in the window";
        rankCalls.forEach(rankCall -> rankCall.input =
                viewAt(rankCall.input, rankCall.group.window().address() + offset - rankCall.input.address()));
        return this;
    }

    /**
     * Does {@link #inWindow}, and makes the output the same tensor as the input. The offset must leave room for the
     * guard bytes.
     */
    public CollectiveCase inPlaceInWindow(long offset) {
        inWindow(offset).rankCalls.forEach(rankCall -> rankCall.output = rankCall.input);
        return inPlace();
    }

    public RankCall forRank(ExpertGroup rank) {
        return rankCalls.get(rank.rank());
    }

    /** Compares the outputs that the ranks have fetched with the expected outputs. */
    public void check() {
        try {
            RankCall first = rankCalls.iterator().next();
            for (RankCall rankCall : rankCalls) {
                rankCall.checkInputAndGuards();
                if (op == CollectiveOp.ALL_REDUCE && rankCall.rank != first.rank) {
                    assertSameBytes(
                            rankCall.fetchedOutput().bytes(),
                            first.fetchedOutput().bytes(),
                            "the sum, compared with rank 0's,",
                            rankCall.rank);
                } else {
                    checkOutput(rankCall);
                }
            }
            if (op == CollectiveOp.ALL_REDUCE && SuiteJob.isEnabled()) {
                List<String> sums = testGroup.map(
                        rank -> digest(forRank(rank).fetchedOutput().bytes()));
                assertThat(sums).as("the digests of the ranks' sums").containsOnly(sums.get(0));
            }
        } catch (RuntimeException | AssertionError e) {
            throw new AssertionError(e.getMessage() + "\n  in " + this, e);
        }
    }

    private void checkOutput(RankCall rankCall) {
        List<HostTensor> parts = new ArrayList<>();
        for (int source = 0; source < counts.length; source++) {
            long[] sent = counts[source];
            int start =
                    op.splits() ? (int) Arrays.stream(sent, 0, rankCall.rank).sum() : 0;
            // The input of a rank in another process is generated again from the same seed.
            HostTensor input =
                    testGroup.isLocal(source) ? rankCalls.get(source).loadedInput : randomInput(source, rankCall.seed);
            parts.add(input.slice(start, start + (int) sent[rankCall.rank]));
        }
        HostTensor got = rankCall.fetchedOutput();
        if (reduction != Reduction.SUM) {
            checkExtrema(parts, got, rankCall.rank);
            return;
        }
        if (op.sums() && type.isWideFloat()) {
            ExpectedSum sum = new ExpectedSum(got.elements());
            parts.forEach(part -> sum.add(1, part.floats()));
            sum.check(rankCall.rank, 0, got);
            return;
        }
        HostTensor expected = HostTensor.zeros(type, got.elements());
        ByteBuffer joined = expected.bytes();
        for (HostTensor part : parts) {
            if (op.sums()) {
                IntStream.range(0, part.elements())
                        .forEach(i -> expected.setLong(i, expected.getLong(i) + part.getLong(i)));
            } else {
                joined.put(part.bytes());
            }
        }
        assertSameBytes(got.bytes(), expected.bytes(), "the output", rankCall.rank);
    }

    /** Compares exactly with Math.min or Math.max, which also pass on NaN and put -0 below +0. */
    private void checkExtrema(List<HostTensor> parts, HostTensor got, int rank) {
        boolean minimum = reduction == Reduction.MIN;
        for (int i = 0; i < got.elements(); i++) {
            int index = i;
            Number expected;
            Number actual;
            if (type.isWideFloat()) {
                DoubleStream values = parts.stream().mapToDouble(part -> part.getFloat(index));
                expected = values.reduce(minimum ? Math::min : Math::max).orElseThrow();
                actual = (double) got.getFloat(i);
            } else {
                LongStream values = parts.stream().mapToLong(part -> part.getLong(index));
                expected = values.reduce(minimum ? Math::min : Math::max).orElseThrow();
                actual = got.getLong(i);
            }
            if (!actual.equals(expected)) {
                throw new AssertionError("element " + i + " of rank " + rank + " is " + actual + ", not " + expected);
            }
        }
    }

    private long inputLength(int rank) {
        return op.splits() ? Arrays.stream(counts[rank]).sum() : counts[rank][0];
    }

    /** Returns a rank's input. It is random bits, except that a sum of floats gets finite values. */
    private HostTensor randomInput(int rank, long seed) {
        SplittableRandom random = new SplittableRandom((Targets.seed() * 1_000_003 + seed) * 1024 + rank);
        HostTensor values = HostTensor.zeros(type, inputLength(rank));
        if (op.sums() && type.isWideFloat() && reduction == Reduction.SUM) {
            IntStream.range(0, values.elements()).forEach(i -> values.setFloat(i, random.nextFloat(-4, 4)));
        } else {
            byte[] bits = new byte[values.elements() * type.bytes()];
            random.nextBytes(bits);
            values.bytes().put(bits);
        }
        return values;
    }

    private static String digest(ByteBuffer buffer) {
        byte[] bytes = new byte[buffer.remaining()];
        buffer.get(bytes);
        return UUID.nameUUIDFromBytes(bytes).toString();
    }

    private static void assertSameBytes(ByteBuffer actual, ByteBuffer expected, String what, int rank) {
        assertThat(actual.mismatch(expected))
                .as("the first wrong byte in %s of rank %d", what, rank)
                .isEqualTo(-1);
    }

    private static Tensor viewAt(Tensor tensor, long offsetBytes) {
        return Tensor.ofAddress(tensor.address() + offsetBytes, tensor.device(), tensor.type(), tensor.shape());
    }

    @Override
    public String toString() {
        return op + " of " + type + variant + ", counts " + Arrays.deepToString(counts);
    }

    /** One rank's part of the call. A test may replace any argument before the call. */
    public final class RankCall {
        public final ExpertGroup group;
        public final int rank;
        public CollectiveOp op = CollectiveCase.this.op;
        public Reduction reduction = Reduction.SUM;
        public Tensor input;
        public Tensor output;

        /** The number of elements that each source rank has for each target rank, or null for a call without counts. */
        public long[][] counts;

        /** The input that was loaded. */
        public HostTensor loadedInput;

        private long seed;
        private HostTensor guarded;
        private HostTensor inputAfter;

        private RankCall(ExpertGroup group, boolean even) {
            this.group = group;
            rank = group.rank();
            long[][] all = CollectiveCase.this.counts;
            counts = even ? null : Arrays.stream(all).map(long[]::clone).toArray(long[][]::new);
            input = allocate(inputLength(rank));
            output = allocate(
                    op.sums()
                            ? all[0][rank]
                            : Arrays.stream(all).mapToLong(row -> row[rank]).sum());
        }

        private Tensor allocate(long elements) {
            Tensor memory = group.allocate(DataType.UINT8, elements * type.bytes() + 3 * GUARD);
            return Tensor.ofAddress(memory.address() + GUARD, memory.device(), type, elements);
        }

        /** Loads, calls and fetches. */
        public void run(long seed) {
            load(seed);
            call();
            fetch();
        }

        /** Generates and uploads an input, and overwrites the output. All ranks must pass the same seed. */
        public void load(long value) {
            seed = value;
            load(randomInput(rank, seed));
        }

        public void load(HostTensor values) {
            loadedInput = values;
            HostTensor filler =
                    HostTensor.zeros(DataType.UINT8, outputWithGuards().shape());
            filler.fill(UNWRITTEN);
            group.copy(filler.view(), outputWithGuards());
            group.copy(loadedInput.view(), input);
        }

        public void call() {
            Collectives collectives = group.collectives();
            if (reduction != Reduction.SUM) {
                collectives.allReduce(input, output, reduction);
            } else if (counts == null) {
                op.call(collectives, input, output);
            } else if (op == CollectiveOp.ALL_GATHER) {
                collectives.allGather(
                        input,
                        output,
                        Arrays.stream(counts).mapToLong(row -> row[0]).toArray());
            } else if (op == CollectiveOp.REDUCE_SCATTER) {
                collectives.reduceScatter(input, output, counts[0]);
            } else {
                collectives.allToAll(input, output, counts);
            }
        }

        /** Waits for the call, and copies its output and the guard bytes to the host. */
        public void fetch() {
            guarded = HostTensor.download(group, outputWithGuards());
            inputAfter = input.address() == output.address() ? loadedInput : HostTensor.download(group, input);
        }

        /** Returns the fetched output. */
        public HostTensor fetchedOutput() {
            HostTensor values = HostTensor.zeros(type, output.elements());
            values.bytes().put(guarded.slice(GUARD, guarded.elements() - GUARD).bytes());
            return values;
        }

        /** Checks that the call changed neither its input nor the bytes around its output. */
        public void checkInputAndGuards() {
            assertSameBytes(inputAfter.bytes(), loadedInput.bytes(), "the input", rank);
            int length = guarded.elements();
            for (HostTensor guard : List.of(guarded.slice(0, GUARD), guarded.slice(length - GUARD, length))) {
                assertThat(guard.longs())
                        .as("the bytes around rank %d's output", rank)
                        .containsOnly(UNWRITTEN);
            }
        }

        private Tensor outputWithGuards() {
            long bytes = output.elements() * type.bytes() + 2 * GUARD;
            return Tensor.ofAddress(output.address() - GUARD, output.device(), DataType.UINT8, bytes);
        }
    }
}
