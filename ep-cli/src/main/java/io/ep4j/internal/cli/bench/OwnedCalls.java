package io.ep4j.internal.cli.bench;

import io.ep4j.BatchBuffers;
import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.Layout;
import io.ep4j.RoutingHandle;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.BatchViews;
import io.ep4j.internal.cli.reference.HostRow;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Calls with an owned batch, whose rows and outputs are in the benchmark's own tensors.
 *
 * <p>A program would allocate those tensors once it has the counts, from a caching allocator. The benchmark knows the
 * counts from the reference and allocates the tensors in advance, because a real allocation can wait for the kernel of
 * another rank on the same GPU.
 */
final class OwnedCalls implements LayerCalls {
    private final ExpertGroup group;
    private final LayerArguments arguments;
    private final BatchViews views;
    private final BatchBuffers buffers;
    private @Nullable RoutingHandle handle;

    /**
     * Allocates the batch's tensors.
     *
     * @param outputs the experts' outputs, one for each row that this rank will receive, padding included
     */
    OwnedCalls(ExpertGroup group, LayerArguments arguments, Tensor outputs) {
        this.group = group;
        this.arguments = arguments;
        views = allocateBatch(group, arguments.options(), outputs);
        buffers = buffersOf(views).withHandleMemory(group.allocate(DataType.UINT8, group.handleBytes()));
    }

    private static BatchViews allocateBatch(ExpertGroup group, DispatchOptions options, Tensor outputs) {
        long rows = outputs.size(0);
        int hidden = group.spec().hidden();
        int scaleBlocks = (hidden + HostRow.SCALE_BLOCK - 1) / HostRow.SCALE_BLOCK;
        boolean byToken = options.layout() == Layout.TOKEN;
        long[] choices = byToken ? new long[] {rows, group.spec().topK()} : new long[] {rows};
        return new BatchViews(
                options.layout(),
                group.allocate(options.castToFp8() ? DataType.FP8_E4M3 : outputs.type(), rows, hidden),
                options.castToFp8() ? group.allocate(DataType.FP32, rows, scaleBlocks) : null,
                outputs,
                /* sourceRanks= */ group.allocate(DataType.INT32, rows),
                /* sourceTokens= */ group.allocate(DataType.INT32, rows),
                /* expertIds= */ group.allocate(DataType.INT32, choices),
                /* weights= */ group.allocate(DataType.FP32, choices),
                /* expertCounts= */ group.allocate(DataType.INT32, group.localExperts()),
                /* expertEnds= */ byToken ? null : group.allocate(DataType.INT32, group.localExperts()),
                /* rowCount= */ group.allocate(DataType.INT32, 1));
    }

    private static BatchBuffers buffersOf(BatchViews views) {
        BatchBuffers buffers = BatchBuffers.of(views.rows())
                .withSourceRanks(views.sourceRanks())
                .withSourceTokens(views.sourceTokens())
                .withExpertIds(Objects.requireNonNull(views.expertIds()))
                .withWeights(views.weights())
                .withExpertCounts(views.expertCounts())
                .withRowCount(views.rowCount());
        if (views.scales() != null) {
            buffers = buffers.withScales(views.scales());
        }
        return views.expertEnds() == null ? buffers : buffers.withExpertEnds(views.expertEnds());
    }

    /** Blocks until every rank has called it, and the counts have reached the host. */
    @Override
    public void dispatch() {
        closeHandle();
        handle = group.beginDispatch(arguments.tokens(), arguments.routing(), arguments.options())
                .receive(buffers);
    }

    @Override
    public void dispatchWithoutHostWait() {
        closeHandle();
        handle = group.dispatchInto(arguments.tokens(), arguments.routing(), arguments.options(), buffers);
    }

    /** Closes the previous step's handle, whose memory the next dispatch reuses. That does not wait for the device. */
    private void closeHandle() {
        if (handle != null) {
            handle.close();
        }
    }

    /** Does nothing, because combine reads the precomputed outputs where they are and does not change them. */
    @Override
    public void runExperts() {}

    @Override
    public void combine() {
        group.combine(Objects.requireNonNull(handle), views.outputs(), arguments.result(), CombineOptions.defaults());
    }

    @Override
    public BatchViews views() {
        return views;
    }

    @Override
    public List<Tensor> overwritableRouting() {
        return Stream.of(
                        views.sourceRanks(),
                        views.sourceTokens(),
                        views.expertIds(),
                        views.weights(),
                        views.expertCounts(),
                        views.expertEnds(),
                        views.rowCount())
                .filter(Objects::nonNull)
                .toList();
    }
}
