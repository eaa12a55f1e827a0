package io.ep4j.internal.contract.training;

import static io.ep4j.internal.contract.training.Model.HIDDEN;
import static io.ep4j.internal.contract.training.Model.SHARED;
import static io.ep4j.internal.contract.training.Model.TOP_K;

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
import io.ep4j.internal.cli.reference.Received;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.Visit;
import io.ep4j.internal.contract.training.Reference.Sample;
import java.util.Arrays;
import java.util.List;
import java.util.function.IntFunction;
import java.util.stream.IntStream;

/** One rank's forward and backward pass, as a framework would make them: it runs only the experts in its own slots. */
final class Trainer {
    final Model model;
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
    private Received saved;

    /** Allocates all that the rank needs. */
    Trainer(ExpertGroup group, DispatchOptions options, Model model, List<Sample> samples) {
        this.group = group;
        this.options = options;
        this.model = model;
        this.samples = samples;
        handle = group.newHandle();
        rows = group.allocate(DataType.FP32, samples.size(), HIDDEN);
        bias = group.allocate(DataType.FP32, samples.size(), HIDDEN);
        result = group.allocate(DataType.FP32, samples.size(), HIDDEN);
        ids = group.allocate(DataType.INT32, samples.size(), TOP_K);
        weights = group.allocate(DataType.FP32, samples.size(), TOP_K);
        weightGradients = group.allocate(DataType.FP32, samples.size(), TOP_K);
        sums = group.allocate(DataType.FP32, model.parameters.length);
    }

    /** Computes the gradients, and leaves the parameters as they are. */
    void pass() {
        double[][] errors = forward();
        IntStream.range(0, errors.length)
                .forEach(token ->
                        Model.addTo(errors[token], -1, samples.get(token).target()));
        gradients = new double[model.parameters.length];
        backward(errors);
        write(sums, row -> gradients);
        group.collectives().allReduce(sums, sums);
        gradients = read(sums)[0];
        group.check();
    }

    private double[][] forward() {
        double[][] probabilities =
                samples.stream().map(sample -> model.probabilities(sample.x())).toArray(double[][]::new);
        chosen = Arrays.stream(probabilities).map(Model::top).toArray(int[][]::new);
        HostTensor hostIds = HostTensor.zeros(DataType.INT32, ids.shape());
        IntStream.range(0, hostIds.elements()).forEach(i -> hostIds.setLong(i, chosen[i / TOP_K][i % TOP_K]));
        group.copy(hostIds.view(), ids);
        write(
                weights,
                token -> Arrays.stream(chosen[token])
                        .mapToDouble(e -> probabilities[token][e])
                        .toArray());
        write(rows, token -> samples.get(token).x());
        write(bias, token -> model.expert(SHARED, samples.get(token).x()));
        try (Dispatched batch = group.dispatch(rows, new Routing(ids, weights).keptIn(handle), options)) {
            saved = new BatchViews(batch).download(group);
            double[][] outputs = new double[rowsOf(batch.outputs())][HIDDEN];
            for (Visit visit : Visit.allOf(saved)) {
                // In the other layouts, combine applies the weights.
                double weight = options.layout() == Layout.TOKEN ? weightOf(saved, visit) : 1;
                Model.addTo(outputs[visit.row()], weight, model.expert(expertOf(visit), rowOf(saved, visit)));
            }
            write(batch.outputs(), row -> outputs[row]);
            group.combine(batch, result, CombineOptions.defaults().withBias(bias));
        }
        return read(result);
    }

    private void backward(double[][] errors) {
        write(rows, token -> errors[token]);
        write(bias, token -> model.expertBackward(SHARED, samples.get(token).x(), errors[token], gradients));
        try (Dispatched batch = group.dispatch(rows, handle, options)) {
            Received received = new BatchViews(batch).download(group);
            double[][] outputs = new double[rowsOf(batch.outputs())][HIDDEN];
            HostTensor owned =
                    HostTensor.zeros(DataType.FP32, batch.weightGradients().shape());
            for (Visit visit : Visit.allOf(received)) {
                // The forward pass's input is found by its row alone.
                double[] x = rowOf(saved, visit);
                double[] dy = rowOf(received, visit);
                owned.setFloat(visit.weight(), (float) Model.dot(dy, model.expert(expertOf(visit), x)));
                Arrays.setAll(dy, i -> dy[i] * weightOf(received, visit));
                Model.addTo(outputs[visit.row()], 1, model.expertBackward(expertOf(visit), x, dy, gradients));
            }
            write(batch.outputs(), row -> outputs[row]);
            group.copy(owned.view(), batch.weightGradients());
            group.combine(
                    batch,
                    result,
                    CombineOptions.defaults().withWeighted(false).withBias(bias).withWeightGradients(weightGradients));
        }
        tokenGradients = read(result);
        double[][] bySlot = read(weightGradients);
        for (int token = 0; token < samples.size(); token++) {
            double[] byExpert = new double[Model.EXPERTS];
            for (int slot = 0; slot < TOP_K; slot++) {
                byExpert[chosen[token][slot]] = bySlot[token][slot];
            }
            Model.addTo(
                    tokenGradients[token],
                    1,
                    model.routerBackward(samples.get(token).x(), byExpert, gradients));
        }
    }

    private int expertOf(Visit visit) {
        return group.placement().expertsOn(group.rank()).get(visit.localExpert());
    }

    private static double weightOf(Received received, Visit visit) {
        return received.routes().weights().getFloat(visit.weight());
    }

    private static double[] rowOf(Received received, Visit visit) {
        return doubles(received.rows().row(visit.row()));
    }

    private static int rowsOf(Tensor tensor) {
        return (int) (tensor.elements() / tensor.size(tensor.dimensions() - 1));
    }

    private void write(Tensor tensor, IntFunction<double[]> rowAt) {
        HostTensor host = HostTensor.zeros(DataType.FP32, tensor.shape());
        for (int row = 0; row < host.rows(); row++) {
            double[] values = rowAt.apply(row);
            for (int i = 0; i < values.length; i++) {
                host.setFloat(row * values.length + i, (float) values[i]);
            }
        }
        group.copy(host.view(), tensor);
    }

    private double[][] read(Tensor tensor) {
        HostTensor host = HostTensor.download(group, tensor);
        return IntStream.range(0, host.rows())
                .mapToObj(row -> doubles(host.row(row)))
                .toArray(double[][]::new);
    }

    private static double[] doubles(HostTensor row) {
        return IntStream.range(0, row.elements()).mapToDouble(row::getFloat).toArray();
    }
}
