package io.ep4j.internal.contract.training;

import io.ep4j.BatchBuffers;
import io.ep4j.CombineOptions;
import io.ep4j.CountedDispatch;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.Lane;
import io.ep4j.Layout;
import io.ep4j.Routing;
import io.ep4j.RoutingHandle;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.Arrays;
import java.util.function.Function;

/**
 * One micro-batch's way through one layer on one rank, with owned batches. Each method makes one call, so a trainer can
 * interleave the passes of several micro-batches.
 *
 * <p>The received rows are the saved activations. They stay in this pass's tensors on the device, and the backward pass
 * reads them from there.
 */
final class LayerPass {
    private static final int HANDLE_BYTES = 1 << 19;

    /** The rows that the latest forward dispatch brought to this rank. */
    int rowCount;

    private final MoeLayerModel model;
    private final DispatchOptions options;
    private final Tensor tokens;
    private final Tensor ids;
    private final Tensor weights;
    private final Tensor weightGradients;
    private final Tensor result;
    private final Tensor handleMemory;
    private final Tensor rows;
    private final Tensor rowGradients;
    private final Tensor rowIds;
    private final Tensor rowWeights;
    private final Tensor rowWeightGradients;
    private final Tensor outputs;

    /** How many experts a received row can have. */
    private final int choicesPerRow;

    private double[][] inputs;
    private int[][] chosen;
    private RoutingHandle handle;

    /** Allocates for any routing, because ranks that share a GPU cannot allocate between their calls. */
    LayerPass(ExpertGroup group, DispatchOptions options, MoeLayerModel model, int ownTokens, int allTokens) {
        this.model = model;
        this.options = options;
        boolean byToken = options.layout() == Layout.TOKEN;
        choicesPerRow = byToken ? model.topK : 1;
        int maxRows = allTokens * model.topK + options.layer().localExperts() * options.expertAlignment();
        long[] idShape = byToken ? new long[] {maxRows, model.topK} : new long[] {maxRows};
        tokens = group.allocate(DataType.FP32, ownTokens, model.hidden);
        ids = group.allocate(DataType.INT64, ownTokens, model.topK);
        weights = group.allocate(DataType.FP32, ownTokens, model.topK);
        weightGradients = group.allocate(DataType.FP32, ownTokens, model.topK);
        result = group.allocate(DataType.FP32, ownTokens, model.hidden);
        handleMemory = group.allocate(DataType.UINT8, HANDLE_BYTES);
        rows = group.allocate(DataType.FP32, maxRows, model.hidden);
        rowGradients = group.allocate(DataType.FP32, maxRows, model.hidden);
        rowIds = group.allocate(DataType.INT64, idShape);
        rowWeights = group.allocate(DataType.FP32, idShape);
        rowWeightGradients = group.allocate(DataType.FP32, idShape);
        outputs = group.allocate(DataType.FP32, maxRows, model.hidden);
    }

    /** Routes the tokens, whose streams are given, and dispatches them. */
    void dispatch(Lane lane, double[][] streams, Function<double[], int[]> router) {
        inputs = Arrays.stream(streams)
                .map(stream -> Arrays.copyOf(stream, model.hidden))
                .toArray(double[][]::new);
        chosen = Arrays.stream(inputs).map(router).toArray(int[][]::new);
        HostTensor hostIds = HostTensor.zeros(DataType.INT64, ids.shape());
        for (int i = 0; i < hostIds.elements(); i++) {
            int[] experts = chosen[i / model.topK];
            hostIds.setLong(i, i % model.topK < experts.length ? experts[i % model.topK] : -1);
        }
        lane.copy(hostIds.view(), ids);
        Fp32Rows.write(lane, weights, token -> {
            double[] probabilities = model.probabilities(inputs[token]);
            return Arrays.stream(chosen[token])
                    .mapToDouble(expert -> probabilities[expert])
                    .toArray();
        });
        Fp32Rows.write(lane, tokens, token -> inputs[token]);
        CountedDispatch counted = lane.beginDispatch(tokens, new Routing(ids, weights), options);
        rowCount = counted.rowCount();
        handle = counted.receive(BatchBuffers.of(used(rows))
                .withExpertIds(used(rowIds))
                .withGlobalIds(true)
                .withWeights(used(rowWeights))
                .withHandleMemory(handleMemory.slice(0, counted.handleBytes())));
        lane.synchronize();
    }

    /** Runs the experts and combines. Returns the layer's output for each token. */
    double[][] combine(Lane lane) {
        double[][] x = Fp32Rows.read(lane, used(rows));
        long[] experts = HostTensor.download(lane, used(rowIds)).longs();
        float[] rowWeight = HostTensor.download(lane, used(rowWeights)).floats();
        double[][] y = new double[rowCount][model.hidden];
        for (int i = 0; i < experts.length; i++) {
            if (experts[i] >= 0) {
                // In layout EXPERT, combine applies the weights.
                double weight = options.layout() == Layout.TOKEN ? rowWeight[i] : 1;
                MoeLayerModel.addTo(y[i / choicesPerRow], weight, model.expert((int) experts[i], x[i / choicesPerRow]));
            }
        }
        Fp32Rows.write(lane, used(outputs), row -> y[row]);
        Fp32Rows.write(lane, result, token -> model.expert(model.shared, inputs[token]));
        lane.combine(handle, used(outputs), result, CombineOptions.defaults().withBias(result));
        return Fp32Rows.read(lane, result);
    }

    /** Drops the saved activations, as checkpointing does. The handle stays. */
    void dropActivations(Lane lane) {
        Fp32Rows.write(lane, rows, row -> new double[0]);
    }

    /** Sends the gradients of the layer's outputs to the rows that the forward pass used. */
    void dispatchGradients(Lane lane, double[][] streamGradients) {
        Fp32Rows.write(lane, tokens, token -> Arrays.copyOf(streamGradients[token], model.hidden));
        lane.dispatchInto(tokens, handle, options, BatchBuffers.of(used(rowGradients)));
        lane.synchronize();
    }

    /**
     * Runs the experts' backward pass and combines, and then drops the handle. Adds the parameters' gradients to {@code
     * gradients}, and returns the gradient of each token's input.
     *
     * @param saved the pass that holds the activations: this one, or one that recomputed them
     */
    double[][] combineGradients(Lane lane, LayerPass saved, double[] gradients) {
        double[][] x = Fp32Rows.read(lane, saved.used(saved.rows));
        double[][] dy = Fp32Rows.read(lane, used(rowGradients));
        long[] experts = HostTensor.download(lane, used(rowIds)).longs();
        float[] rowWeight = HostTensor.download(lane, used(rowWeights)).floats();
        double[][] dx = new double[rowCount][model.hidden];
        HostTensor dWeights =
                HostTensor.zeros(DataType.FP32, used(rowWeightGradients).shape());
        for (int i = 0; i < experts.length; i++) {
            int row = i / choicesPerRow;
            int expert = (int) experts[i];
            if (expert >= 0) {
                dWeights.setFloat(i, (float) MoeLayerModel.dot(dy[row], model.expert(expert, x[row])));
                double[] weighted = new double[model.hidden];
                MoeLayerModel.addTo(weighted, rowWeight[i], dy[row]);
                MoeLayerModel.addTo(dx[row], 1, model.expertBackward(expert, x[row], weighted, gradients));
            }
        }
        Fp32Rows.write(lane, used(outputs), row -> dx[row]);
        lane.copy(dWeights.view(), used(rowWeightGradients));
        double[][] tokenDy = Fp32Rows.read(lane, tokens);
        Fp32Rows.write(
                lane, result, token -> model.expertBackward(model.shared, inputs[token], tokenDy[token], gradients));
        lane.combine(
                handle,
                used(outputs),
                result,
                CombineOptions.defaults()
                        .withWeighted(false)
                        .withBias(result)
                        .withWeightGradients(weightGradients)
                        .withRowWeightGradients(used(rowWeightGradients)));
        handle.close();
        double[][] inputGradients = Fp32Rows.read(lane, result);
        double[][] byChoice = Fp32Rows.read(lane, weightGradients);
        for (int token = 0; token < inputs.length; token++) {
            MoeLayerModel.addTo(
                    inputGradients[token],
                    1,
                    model.routerBackward(inputs[token], chosen[token], byChoice[token], gradients));
        }
        return inputGradients;
    }

    /** Returns the layer's input for each token, which a checkpoint keeps. */
    double[][] inputs() {
        return inputs;
    }

    private Tensor used(Tensor tensor) {
        return tensor.slice(0, rowCount);
    }
}
