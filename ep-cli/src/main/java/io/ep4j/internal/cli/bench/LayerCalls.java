package io.ep4j.internal.cli.bench;

import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.BatchViews;
import java.util.List;

/**
 * One rank's dispatch and combine in a {@link LayerBenchmark}, for one kind of batch. No method allocates device
 * memory.
 */
interface LayerCalls {
    void dispatch();

    /** Dispatches in a form that a CUDA graph can capture. */
    void dispatchWithoutHostWait();

    /** Puts the experts' outputs where {@link #combine} reads them, in stream order. */
    void runExperts();

    /** Combines the latest dispatch's batch. */
    void combine();

    /** Returns the tensors of the latest dispatch's batch. */
    BatchViews views();

    /** Returns the batch's tensors of routing and counts that the benchmark may overwrite between steps. */
    List<Tensor> overwritableRouting();
}
