package io.ep4j.internal.contract.training;

import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.Layout;
import io.ep4j.Routing;
import io.ep4j.RoutingHandle;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.BatchViews;
import io.ep4j.internal.cli.reference.HostBatch;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.ExpertInput;
import io.ep4j.internal.contract.training.FiniteDifferenceReference.Sample;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/**
 * Runs one rank's forward and backward passes through ep4j, as a training framework would. The rank computes only the
 * experts in its own slots.
 */
final class RankTrainer {
    final MoeLayerModel model;
    final List<Sample> samples;

    /** The latest pass's gradients of this rank's tokens. */
    double[][] tokenGradients;

    /** The latest pass's gradients of the parameters, summed over all ranks. */
    double[] gradients;

    private final ExpertGroup group;
    private final DispatchOptions options;
    private final RoutingHandle handle;
    private final Tensor rows;
    private final Tensor ids;
    private final Tensor weights;
    private final Tensor bias;
    private final Tensor result;
    private final Tensor weightGradients;
    private final Tensor sums;
    private int[][] chosen;
    private HostBatch saved;

    /** Allocates all that the rank needs. */
    RankTrainer(ExpertGroup group, DispatchOptions options, MoeLayerModel model, List<Sample> samples) {
        this.group = group;
        this.options = options;
        this.model = model;
        this.samples = samples;
        handle = group.newHandle();
        rows = group.allocate(DataType.FP32, samples.size(), model.hidden);
        bias = group.allocate(DataType.FP32, samples.size(), model.hidden);
        result = group.allocate(DataType.FP32, samples.size(), model.hidden);
        ids = group.allocate(DataType.INT32, samples.size(), model.topK);
        weights = group.allocate(DataType.FP32, samples.size(), model.topK);
        weightGradients = group.allocate(DataType.FP32, samples.size(), model.topK);
        sums = group.allocate(DataType.FP32, model.parameters.length);
    }

    /** Computes the gradients, and leaves the parameters as they are. */
    void computeGradients() {
        double[][] errors = forward();
        IntStream.range(0, errors.length)
                .forEach(token -> MoeLayerModel.addTo(
                        errors[token], -1, samples.get(token).target()));
        gradients = new double[model.parameters.length];
        backward(errors);
        Fp32Rows.write(group, sums, row -> gradients);
        group.collectives().allReduce(sums, sums);
        gradients = Fp32Rows.read(group, sums)[0];
        group.check();
    }

    private double[][] forward() {
        double[][] probabilities =
                samples.stream().map(sample -> model.probabilities(sample.x())).toArray(double[][]::new);
        chosen = samples.stream().map(sample -> model.choose(sample.x())).toArray(int[][]::new);
        HostTensor hostIds = HostTensor.zeros(DataType.INT32, ids.shape());
        IntStream.range(0, hostIds.elements()).forEach(i -> hostIds.setLong(i, chosen[i / model.topK][i % model.topK]));
        group.copy(hostIds.view(), ids);
        Fp32Rows.write(
                group,
                weights,
                token -> Arrays.stream(chosen[token])
                        .mapToDouble(e -> probabilities[token][e])
                        .toArray());
        Fp32Rows.write(group, rows, token -> samples.get(token).x());
        Fp32Rows.write(
                group,
                bias,
                token -> model.expert(model.shared, samples.get(token).x()));
        try (Dispatched batch = group.dispatch(rows, new Routing(ids, weights).keptIn(handle), options)) {
            saved = new BatchViews(batch).download(group);
            double[][] outputs = new double[rowsOf(batch.outputs())][model.hidden];
            for (ExpertInput expertInput : ExpertInput.allOf(saved)) {
                // In the other layouts, combine applies the weights.
                double weight = options.layout() == Layout.TOKEN ? weightOf(saved, expertInput) : 1;
                MoeLayerModel.addTo(
                        outputs[expertInput.row()],
                        weight,
                        model.expert(expertOf(expertInput), rowOf(saved, expertInput)));
            }
            Fp32Rows.write(group, batch.outputs(), row -> outputs[row]);
            group.combine(batch, result, CombineOptions.defaults().withBias(bias));
        }
        return Fp32Rows.read(group, result);
    }

    private void backward(double[][] errors) {
        Fp32Rows.write(group, rows, token -> errors[token]);
        Fp32Rows.write(
                group,
                bias,
                token -> model.expertBackward(model.shared, samples.get(token).x(), errors[token], gradients));
        try (Dispatched batch = group.dispatch(rows, handle, options)) {
            HostBatch hostBatch = new BatchViews(batch).download(group);
            double[][] outputs = new double[rowsOf(batch.outputs())][model.hidden];
            HostTensor localWeightGradients =
                    HostTensor.zeros(DataType.FP32, batch.weightGradients().shape());
            for (ExpertInput expertInput : ExpertInput.allOf(hostBatch)) {
                // The row has the same position as in the forward pass, so the saved input is at the same index.
                double[] x = rowOf(saved, expertInput);
                double[] dy = rowOf(hostBatch, expertInput);
                localWeightGradients.setFloat(expertInput.weightIndex(), (float)
                        MoeLayerModel.dot(dy, model.expert(expertOf(expertInput), x)));
                Arrays.setAll(dy, i -> dy[i] * weightOf(hostBatch, expertInput));
                MoeLayerModel.addTo(
                        outputs[expertInput.row()], 1, model.expertBackward(expertOf(expertInput), x, dy, gradients));
            }
            Fp32Rows.write(group, batch.outputs(), row -> outputs[row]);
            group.copy(localWeightGradients.view(), batch.weightGradients());
            group.combine(
                    batch,
                    result,
                    CombineOptions.defaults().withWeighted(false).withBias(bias).withWeightGradients(weightGradients));
        }
        tokenGradients = Fp32Rows.read(group, result);
        double[][] byChoice = Fp32Rows.read(group, weightGradients);
        for (int token = 0; token < samples.size(); token++) {
            MoeLayerModel.addTo(
                    tokenGradients[token],
                    1,
                    model.routerBackward(samples.get(token).x(), chosen[token], byChoice[token], gradients));
        }
    }

    private int expertOf(ExpertInput expertInput) {
        return group.placement().expertsOn(group.rank()).get(expertInput.localExpert());
    }

    private static double weightOf(HostBatch hostBatch, ExpertInput expertInput) {
        return hostBatch.routing().weights().getFloat(expertInput.weightIndex());
    }

    private static double[] rowOf(HostBatch hostBatch, ExpertInput expertInput) {
        return Fp32Rows.doubles(hostBatch.rows().row(expertInput.row()));
    }

    private static int rowsOf(Tensor tensor) {
        return (int) (tensor.elements() / tensor.size(tensor.dimensions() - 1));
    }
}
