package io.ep4j.internal.contract.training;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.ExpertLayer;
import io.ep4j.Lane;
import io.ep4j.Tensor;
import io.ep4j.internal.contract.training.FiniteDifferenceReference.Sample;
import io.ep4j.internal.contract.training.StackedModel.MicroBatch;
import java.util.ArrayList;
import java.util.List;

/**
 * Runs one rank's part of a training step of a {@link StackedModel}, as a pipelined framework would.
 *
 * <p>All micro-batches are in flight together. At each layer, all are dispatched before any is combined, and each is
 * combined on another lane than it was dispatched on. Half of the passes drop their activations. Such a pass is
 * recomputed between the dispatch and the combine of its own gradients, as non-reentrant checkpointing does.
 */
final class ModelTrainer {
    static final int LANES = 2;

    final StackedModel model;
    final List<ExpertLayer> layers = new ArrayList<>();

    /** The passes, by layer and micro-batch. */
    final LayerPass[][] passes;

    /** The latest step's gradients of each layer's parameters, summed over all ranks. */
    List<double[]> gradients;

    /** The residual streams by micro-batch and token. After a step, the gradients of this rank's tokens. */
    final double[][][] streams;

    private final ExpertGroup group;
    private final List<MicroBatch> batches;
    private final LayerPass[][] recomputations;
    private final List<Tensor> sums = new ArrayList<>();

    /** Allocates all that the rank needs. Consecutive layers alternate between the two options. */
    ModelTrainer(ExpertGroup group, StackedModel model, List<MicroBatch> batches, List<DispatchOptions> options) {
        this.group = group;
        this.model = model;
        this.batches = batches;
        passes = new LayerPass[model.layers.size()][batches.size()];
        recomputations = new LayerPass[model.layers.size()][batches.size()];
        streams = new double[batches.size()][][];
        for (int layer = 0; layer < passes.length; layer++) {
            MoeLayerModel shape = model.layers.get(layer);
            layers.add(group.newLayer(shape.experts, shape.topK, shape.hidden));
            sums.add(group.allocate(DataType.FP32, shape.parameters.length));
            DispatchOptions ofLayer = options.get(layer % 2).withLayer(layers.get(layer));
            for (int batch = 0; batch < batches.size(); batch++) {
                int own = samples(batch).size();
                int all = batches.get(batch).byRank().stream()
                        .mapToInt(List::size)
                        .sum();
                passes[layer][batch] = new LayerPass(group, ofLayer, shape, own, all);
                if ((layer + batch) % 2 == 1) {
                    recomputations[layer][batch] = new LayerPass(group, ofLayer, shape, own, all);
                }
            }
        }
    }

    /** Computes the gradients, and leaves the parameters as they are. */
    void computeGradients() {
        for (int batch = 0; batch < batches.size(); batch++) {
            streams[batch] =
                    samples(batch).stream().map(sample -> sample.x().clone()).toArray(double[][]::new);
        }
        for (int layer = 0; layer < passes.length; layer++) {
            forward(layer);
        }
        for (int batch = 0; batch < batches.size(); batch++) {
            for (int token = 0; token < streams[batch].length; token++) {
                MoeLayerModel.addTo(
                        streams[batch][token], -1, samples(batch).get(token).target());
            }
        }
        gradients = new ArrayList<>();
        for (int layer = passes.length - 1; layer >= 0; layer--) {
            double[] own = backward(layer);
            Tensor sum = sums.get(layer);
            Fp32Rows.write(group, sum, row -> own);
            group.collectives().allReduce(sum, sum);
            gradients.add(0, Fp32Rows.read(group, sum)[0]);
        }
        group.check();
    }

    private void forward(int layer) {
        for (int batch = 0; batch < batches.size(); batch++) {
            dispatch(passes[layer][batch], layer, batch, streams[batch]);
        }
        for (int batch = batches.size() - 1; batch >= 0; batch--) {
            addToStreams(batch, passes[layer][batch].combine(lane(batch + 1)));
            if (recomputations[layer][batch] != null) {
                passes[layer][batch].dropActivations(group);
            }
        }
    }

    /** Returns this rank's part of the gradients of the layer's parameters. */
    private double[] backward(int layer) {
        double[] own = new double[model.layers.get(layer).parameters.length];
        for (int batch = batches.size() - 1; batch >= 0; batch--) {
            passes[layer][batch].dispatchGradients(lane(batch), streams[batch]);
        }
        for (int batch = 0; batch < batches.size(); batch++) {
            LayerPass pass = passes[layer][batch];
            LayerPass recomputation = recomputations[layer][batch];
            if (recomputation != null) {
                dispatch(recomputation, layer, batch, pass.inputs());
                recomputation.combine(lane(batch));
            }
            addToStreams(
                    batch, pass.combineGradients(lane(batch + 1), recomputation == null ? pass : recomputation, own));
        }
        return own;
    }

    private void dispatch(LayerPass pass, int layer, int batch, double[][] inputs) {
        pass.dispatch(
                lane(batch),
                inputs,
                x -> model.choose(model.layers.get(layer), x, batches.get(batch).collapsed()));
    }

    private void addToStreams(int batch, double[][] values) {
        for (int token = 0; token < values.length; token++) {
            StackedModel.addToStart(streams[batch][token], values[token]);
        }
    }

    private List<Sample> samples(int batch) {
        return batches.get(batch).byRank().get(group.rank());
    }

    private Lane lane(int index) {
        return group.lane(index % LANES);
    }
}
