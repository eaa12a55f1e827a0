package io.ep4j.internal.contract.harness;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.ep4j.BadCallException;
import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.Lane;
import io.ep4j.Layout;
import io.ep4j.Routing;
import io.ep4j.RoutingHandle;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.BatchViews;
import io.ep4j.internal.cli.reference.ExpectedBatch;
import io.ep4j.internal.cli.reference.ExpectedSum;
import io.ep4j.internal.cli.reference.HostBatch;
import io.ep4j.internal.cli.reference.HostRouting;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.reference.ReferenceExperts;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.zip.CRC32;

/**
 * One rank's dispatch and combine, with the checks of their results. The arguments are public fields, so that a test
 * can replace any of them before the call that takes it.
 */
public class RankStep {
    /**
     * The byte that fills a result before combine. It makes a large number in every type. NaN would not do, because a
     * rejected combine writes NaN.
     */
    private static final byte UNWRITTEN = 0x71;

    public final ExpertGroup group;
    public Lane lane;
    public Inputs.Stored inputs;
    public Tensor tokens;
    public Tensor ids;
    public Tensor weights;
    public Tensor result;
    public DispatchOptions options;
    public CombineOptions combineOptions = CombineOptions.defaults();

    /**
     * The experts. Neighbouring experts' outputs differ by far more than rounding, so a row that reaches the wrong
     * expert fails the check.
     */
    public ReferenceExperts referenceExperts = (expert, token) -> {
        float[] output = new float[token.length];
        for (int i = 0; i < output.length; i++) {
            output[i] = token[i] * ((expert + i) % 7 - 2.5f);
        }
        return output;
    };

    /** The handle in which dispatch saves its routing, or null. */
    public RoutingHandle keepIn;

    /** The handle that dispatch uses instead of {@link #ids} and {@link #weights}, or null. */
    public RoutingHandle routeBy;

    public Dispatched batch;
    public HostBatch hostBatch;

    private boolean weightsAtCombine;

    RankStep(ExpertGroup group, Inputs.Stored inputs, DispatchOptions options) {
        this.group = group;
        this.inputs = inputs;
        this.options = options;
        lane = group;
        tokens = part().tokens().upload(group);
        if (part().scales() != null) {
            tokens = tokens.withScales(part().scales().upload(group));
        }
        ids = part().ids().upload(group);
        weights = part().weights().upload(group);
        result = group.allocate(group.spec().outputType(), tokens.shape());
    }

    public int rank() {
        return group.rank();
    }

    public Inputs.RankInputs part() {
        return inputs.parts().get(rank());
    }

    public Routing routing() {
        Routing routing = weightsAtCombine ? Routing.of(ids) : new Routing(ids, weights);
        return keepIn == null ? routing : routing.keptIn(keepIn);
    }

    /** Copies other inputs of the same shapes into the same tensors, without allocating. */
    public void load(Inputs.Stored next) {
        inputs = next;
        lane.copy(part().tokens().view(), tokens);
        lane.copy(part().ids().view(), ids);
        lane.copy(part().weights().view(), weights);
    }

    public void dispatch() {
        batch = routeBy == null ? lane.dispatch(tokens, routing(), options) : lane.dispatch(tokens, routeBy, options);
    }

    /** Downloads the batch that these views show, and compares it with the reference. */
    public void checkDispatch(BatchViews views) {
        hostBatch = views.download(lane);
        expectedBatch(views.maskedRows()).check(hostBatch);
    }

    /** Checks the batch, writes the experts' outputs where combine will read them, and overwrites the result. */
    public void checkDispatchAndRunExperts() {
        int rowCount = batch.rowCount();
        checkDispatch(new BatchViews(batch));
        assertThat(rowCount).isEqualTo(hostBatch.routing().rowCount());
        HostTensor outputs = runExperts();
        Tensor destination = combineOptions.outputs() == null ? batch.outputs() : combineOptions.outputs();
        lane.copy(outputs.view(), destination.slice(0, outputs.size(0)));
        overwriteResult();
    }

    /** Returns the experts' outputs for the batch that was checked last. */
    HostTensor runExperts() {
        return hostBatch.runExperts(
                referenceExperts, inputs.placement().first(rank()), group.spec().outputType());
    }

    /**
     * Moves the weights from the dispatch to the combine. Dispatch then gets no weights, and must deliver 1 for each
     * choice.
     */
    public void weighAtCombine() {
        weightsAtCombine = true;
        combineOptions = combineOptions.withWeights(weights);
    }

    /** Returns the rows that the dispatch must deliver. */
    ExpectedBatch expectedBatch(int maskedRows) {
        return new ExpectedBatch(
                weightsAtCombine ? InputsBuilder.withUnitWeights(inputs) : inputs, rank(), options, maskedRows);
    }

    /** Overwrites the result, so that a combine that writes nothing cannot pass on an earlier result. */
    public void overwriteResult() {
        overwrite(result);
    }

    /** Fills a tensor with large values that no check expects, and waits for that. */
    public void overwrite(Tensor tensor) {
        HostTensor filler = HostTensor.zeros(tensor.type(), tensor.shape());
        filler.fill(UNWRITTEN);
        lane.copy(filler.view(), tensor);
    }

    /** Asserts that a tensor still holds what {@link #overwrite} put there. */
    public void assertUnwritten(Tensor tensor) {
        ByteBuffer bytes = HostTensor.download(lane, tensor).bytes();
        byte[] unwritten = new byte[bytes.remaining()];
        Arrays.fill(unwritten, UNWRITTEN);
        assertThat(bytes.mismatch(ByteBuffer.wrap(unwritten)))
                .as("the first byte that rank %d wrote outside its buffers, in %s", rank(), tensor)
                .isEqualTo(-1);
    }

    /** Enqueues a copy of rows on the lane's stream. Unlike {@link Lane#copy}, it does not wait, and can be captured. */
    public void enqueueCopy(Tensor from, Tensor to) {
        int last = from.dimensions() - 1;
        long bytes = from.type().bytes();
        group.device()
                .copy(
                        to.address(),
                        to.stride(last - 1) * bytes,
                        from.address(),
                        from.stride(last - 1) * bytes,
                        from.size(last) * bytes,
                        from.elements() / from.size(last),
                        lane.stream());
    }

    /** Combines the batch and closes it. */
    public void combine() {
        try (Dispatched closing = batch) {
            lane.combine(closing, result, combineOptions);
        }
    }

    public HostTensor downloadResult() {
        return HostTensor.download(lane, result);
    }

    public void checkCombine() {
        boolean weighted = combineOptions.weighted() || options.layout() == Layout.TOKEN;
        ExpectedSum.checkLayer(inputs, rank(), options, referenceExperts, weighted, downloadResult());
    }

    /**
     * Returns a checksum of each part of the checked batch, and of the result. Two steps with the same bits have the
     * same checksums. The layout must not be MASKED.
     */
    public String checksums() {
        HostRouting routing = hostBatch.routing();
        int count = routing.rowCount();
        return "rows " + checksum(hostBatch.rows())
                + ", scales " + (hostBatch.scales() == null ? "none" : checksum(hostBatch.scales()))
                + ", ids " + checksum(routing.requireExpertIds().slice(0, count).to(DataType.INT64))
                + ", weights " + checksum(routing.weights().slice(0, count))
                + ", source ranks " + checksum(routing.sourceRanks().slice(0, count))
                + ", source tokens " + checksum(routing.sourceTokens().slice(0, count))
                + ", counts " + checksum(routing.expertCounts())
                + ", result " + resultChecksum();
    }

    public String resultChecksum() {
        return checksum(downloadResult());
    }

    private static String checksum(HostTensor tensor) {
        CRC32 crc = new CRC32();
        crc.update(tensor.bytes());
        return Long.toHexString(crc.getValue());
    }

    /** Dispatches, runs the experts, combines and checks, with no barrier between the ranks. */
    public void roundTrip() {
        dispatch();
        checkDispatchAndRunExperts();
        combine();
        checkCombine();
    }

    /**
     * Makes a dispatch that must be rejected, and returns the error's message. The error must be thrown exactly once.
     * If the call returns a batch, as it may on a GPU, that batch must be empty and must combine to NaN.
     */
    public String rejectedDispatch() {
        overwriteResult();
        BadCallException error = catchThrowableOfType(BadCallException.class, this::dispatch);
        if (error == null) {
            assertThat(group.device().asynchronous())
                    .as("only a GPU's call may return from a rejected dispatch")
                    .isTrue();
            error = catchThrowableOfType(BadCallException.class, batch::rowCount);
            assertThat(error).as("the error of rank %d", rank()).isNotNull();
            assertThat(HostTensor.download(lane, batch.deviceRowCount()).longs())
                    .containsOnly(0);
            assertThat(HostTensor.download(lane, batch.expertCounts()).longs()).containsOnly(0);
            combine();
            assertThat(downloadResult().floats()).containsOnly(Float.NaN);
        }
        group.check();
        return error.getMessage();
    }

    /**
     * Returns a new tensor with the same contents but with these strides. No call may be in flight.
     *
     * @param offset how many elements past an aligned address the new tensor starts
     */
    public Tensor copyWithStrides(Tensor tensor, int offset, long... strides) {
        long span = 1;
        for (int i = 0; i < strides.length; i++) {
            span += Math.max(tensor.size(i) - 1, 0) * strides[i];
        }
        long address = group.allocate(tensor.type(), offset + span).address();
        Tensor copy = Tensor.ofAddress(
                        address + (long) offset * tensor.type().bytes(), tensor.device(), tensor.type(), tensor.shape())
                .withStrides(strides);
        lane.copy(HostTensor.download(lane, tensor).view(), copy);
        return copy;
    }
}
