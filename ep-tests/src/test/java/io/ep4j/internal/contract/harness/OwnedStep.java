package io.ep4j.internal.contract.harness;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.BatchBuffers;
import io.ep4j.CountedDispatch;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.Layout;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.HostBatch;
import io.ep4j.internal.cli.reference.HostRouting;
import io.ep4j.internal.cli.reference.HostRow;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * A step whose batch is owned: dispatch delivers into this step's tensors.
 *
 * <p>Ranks that share a GPU cannot allocate between their calls. So the tensors are allocated beforehand, for the
 * largest possible batch, and dispatch gets their first {@link #bufferRows} rows. The rest must stay unwritten.
 */
public final class OwnedStep extends HandleStep {
    private static final int GUARD_ROWS = 8;
    private static final int GUARD_BYTES = 256;

    /** Generous bounds on the handle of a counted batch, whose size is not known when its memory is allocated. */
    private static final int MAX_ROUNDS = 64;

    private static final long ROUND_BYTES = 16 << 10;
    private static final long CHOICE_BYTES = 128;

    public Tensor rows;

    /** Null if the rows have no scales. */
    public Tensor scales;

    public Tensor rowIds;
    public Tensor rowWeights;
    public final Tensor sourceRanks;
    public final Tensor sourceTokens;
    public final Tensor sourceChoices;
    public final Tensor sourceCounts;
    public final Tensor expertCounts;
    public final Tensor expertEnds;
    public final Tensor rowCount;
    public final Tensor handleMemory;
    public boolean globalIds;

    /** How many rows dispatch gets. A counted dispatch sets this to its row count plus {@link #spareRows}. */
    public int bufferRows;

    public int spareRows;

    /** How many bytes of {@link #handleMemory} dispatch gets. A counted dispatch sets this to what it asks for. */
    public long handleBytes;

    /** Changes the buffers just before dispatch gets them. */
    public UnaryOperator<BatchBuffers> editBuffers = buffers -> buffers;

    private final boolean counted;
    private int countedRows;
    private int[] countedExperts;

    /** The experts in this rank's slots at the time of the forward dispatch. */
    private List<Integer> heldExperts;

    OwnedStep(ExpertGroup group, Inputs.Stored inputs, DispatchOptions options, boolean counted) {
        super(group, inputs, options);
        this.counted = counted;
        bufferRows = maxRows();
        int size = maxRows() + GUARD_ROWS;
        HostRow sample = sampleRow();
        rows = group.allocate(sample.values().type(), size, inputs.hidden());
        if (sample.scales() != null) {
            scales =
                    group.allocate(sample.scales().type(), size, sample.scales().elements());
            scales = options.columnMajorScales() ? scales.withStrides(1, size) : scales;
        }
        long[] idShape = options.layout() == Layout.TOKEN ? new long[] {size, inputs.topK()} : new long[] {size};
        rowIds = group.allocate(DataType.INT32, idShape);
        rowWeights = group.allocate(DataType.FP32, idShape);
        sourceRanks = group.allocate(DataType.INT32, size);
        sourceTokens = group.allocate(DataType.INT32, size);
        sourceChoices = group.allocate(DataType.INT32, size);
        sourceCounts = group.allocate(DataType.INT32, group.ranks());
        expertCounts = group.allocate(DataType.INT32, localExperts());
        expertEnds = group.allocate(DataType.INT32, localExperts());
        rowCount = group.allocate(DataType.INT32, 1);
        handleBytes = group.handleBytes();
        long maxRounds = Math.min(inputs.maxTokens(), MAX_ROUNDS);
        long room = counted ? maxRounds * ROUND_BYTES + CHOICE_BYTES * tokensOfAllRanks() * inputs.topK() : 0;
        handleMemory = group.allocate(DataType.UINT8, handleBytes + room + GUARD_BYTES);
        overwrite(handleMemory);
        overwriteBuffers();
    }

    /** Returns a row with the type and the scales of those that will arrive. */
    private HostRow sampleRow() {
        HostTensor given = part().scales();
        HostRow row = new HostRow(
                HostTensor.zeros(inputs.type(), inputs.hidden()),
                given == null ? null : HostTensor.zeros(given.type(), given.size(1)));
        return options.castToFp8() && given == null ? row.castToFp8(options.scaleFormat()) : row;
    }

    private Stream<Tensor> tensorsByRow() {
        return Stream.of(rows, scales, rowIds, rowWeights, sourceRanks, sourceTokens, sourceChoices)
                .filter(Objects::nonNull);
    }

    /** Overwrites all that dispatch writes but the handle, so that a check cannot pass on an earlier batch. */
    public void overwriteBuffers() {
        Stream.concat(tensorsByRow(), Stream.of(sourceCounts, expertCounts, expertEnds, rowCount))
                .forEach(this::overwrite);
    }

    /** Asks for INT64 ids. No call may be in flight. */
    public void useInt64Ids() {
        rowIds = group.allocate(DataType.INT64, rowIds.shape());
        overwrite(rowIds);
    }

    /** Returns the part of one of this step's tensors that dispatch gets. */
    public Tensor given(Tensor tensor) {
        return tensor.slice(0, bufferRows);
    }

    private BatchBuffers buffers() {
        BatchBuffers buffers = BatchBuffers.of(given(rows))
                .withExpertIds(given(rowIds))
                .withGlobalIds(globalIds)
                .withWeights(given(rowWeights))
                .withSourceRanks(given(sourceRanks))
                .withSourceTokens(given(sourceTokens))
                .withSourceChoices(given(sourceChoices))
                .withSourceCounts(sourceCounts)
                .withExpertCounts(expertCounts)
                .withRowCount(rowCount);
        buffers = scales == null ? buffers : buffers.withScales(given(scales));
        buffers = options.layout() == Layout.EXPERT ? buffers.withExpertEnds(expertEnds) : buffers;
        buffers = routeBy == null ? buffers.withHandleMemory(handleMemory.slice(0, handleBytes)) : buffers;
        return editBuffers.apply(buffers);
    }

    /** The host does not know the row count of a batch in tensors of a fixed size, so their size stands for it. */
    @Override
    int neededRows() {
        return counted ? countedRows : bufferRows;
    }

    @Override
    HandleStep newReplay(Inputs.Stored gradients, DispatchOptions replayOptions) {
        OwnedStep replay = new OwnedStep(group, gradients, replayOptions, false);
        replay.bufferRows = neededRows();
        replay.heldExperts = heldExperts;
        replay.globalIds = globalIds;
        return replay;
    }

    @Override
    public void load(Inputs.Stored next) {
        super.load(next);
        overwriteBuffers();
    }

    @Override
    public void dispatch() {
        if (routeBy != null) {
            handle = routeBy;
            lane.dispatchInto(tokens, routeBy, options, buffers());
            return;
        }
        heldExperts =
                (options.layer() == null ? group.placement() : options.layer().placement()).expertsOn(rank());
        if (counted) {
            receive(lane.beginDispatch(tokens, routing(), options));
        } else {
            handle = lane.dispatchInto(tokens, routing(), options, buffers());
        }
    }

    /** Receives a counted dispatch into buffers of the size that it asks for. */
    public void receive(CountedDispatch dispatch) {
        countedRows = dispatch.rowCount();
        countedExperts = dispatch.expertCounts();
        bufferRows = countedRows + spareRows;
        handleBytes = dispatch.handleBytes();
        handle = dispatch.receive(buffers());
    }

    /** Downloads the batch and compares it with the reference. */
    public void checkDispatch() {
        int count = (int) download(rowCount).getLong(0);
        assertThat(count).as("rank %d's row count", rank()).isBetween(0, bufferRows);
        HostRouting routing = new HostRouting(
                count,
                download(given(sourceRanks)),
                download(given(sourceTokens)),
                localIds(),
                download(given(rowWeights)),
                download(expertCounts),
                options.layout() == Layout.EXPERT ? download(expertEnds) : null);
        hostBatch = new HostBatch(
                options.layout(),
                routing,
                download(rows.slice(0, count)),
                scales == null ? null : download(scales.slice(0, count)));
        expectedBatch(0).check(hostBatch);
        if (counted) {
            assertThat(countedRows).as("the rows that rank %d counted", rank()).isEqualTo(count);
            assertThat(Arrays.stream(countedExperts).asLongStream().toArray())
                    .as("the experts' counts that rank %d's host got", rank())
                    .isEqualTo(routing.expertCounts().longs());
        }
        checkSources(routing);
        checkNothingIsOverrun();
    }

    /** Checks each row's top-k position and each rank's tokens against routing that has been checked already. */
    private void checkSources(HostRouting routing) {
        HostTensor positions = download(given(sourceChoices));
        long[] counts = new long[group.ranks()];
        Set<Long> seen = new HashSet<>();
        for (int row = 0; row < routing.rowCount(); row++) {
            int source = (int) routing.sourceRanks().getLong(row);
            int token = (int) routing.sourceTokens().getLong(row);
            assertThat(positions.getLong(row))
                    .as("the top-k position of row %d on rank %d", row, rank())
                    .isEqualTo(source < 0 ? -1 : firstChoice(routing.requireExpertIds(), row, source, token));
            if (source >= 0 && seen.add((long) source << 32 | token)) {
                counts[source]++;
            }
        }
        assertThat(download(sourceCounts).longs())
                .as("the tokens that rank %d got", rank())
                .isEqualTo(counts);
    }

    private int firstChoice(HostTensor localIds, int row, int source, int token) {
        int topK = inputs.topK();
        return IntStream.range(0, topK)
                .filter(k -> options.layout() == Layout.TOKEN
                        ? localIds.getLong(row * topK + k) >= 0
                        : inputs.ids(source).getLong(token * topK + k)
                                == inputs.placement().first(rank()) + localIds.getLong(row))
                .findFirst()
                .orElseThrow();
    }

    /** Checks that dispatch wrote nothing past the ends of the buffers that it got. */
    public void checkNothingIsOverrun() {
        tensorsByRow().forEach(tensor -> assertUnwritten(tensor.slice(bufferRows, tensor.size(0))));
        assertUnwritten(handleMemory.slice(handleBytes, handleBytes + GUARD_BYTES));
    }

    private HostTensor localIds() {
        HostTensor received = download(given(rowIds));
        for (int i = 0; globalIds && i < received.elements(); i++) {
            long id = received.getLong(i);
            if (id != -1) {
                int local = heldExperts.indexOf(Math.toIntExact(id));
                assertThat(local)
                        .as("the slot of global id %d on rank %d, which holds %s", id, rank(), heldExperts)
                        .isNotNegative();
                received.setLong(i, local);
            }
        }
        return received;
    }

    private HostTensor download(Tensor tensor) {
        return HostTensor.download(lane, tensor);
    }

    @Override
    public void checkDispatchAndRunExperts() {
        checkDispatch();
        writeOutputs();
    }
}
