package io.ep4j.internal.contract.training;

import io.ep4j.DataType;
import io.ep4j.Lane;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.function.IntFunction;
import java.util.stream.IntStream;

/** Copies between FP32 tensors on a rank's device and the FP64 arrays that the models compute with. */
final class Fp32Rows {
    private Fp32Rows() {}

    /** Fills a tensor row by row. A row that is too short is padded with zeros. */
    static void write(Lane lane, Tensor tensor, IntFunction<double[]> rowAt) {
        HostTensor host = HostTensor.zeros(DataType.FP32, tensor.shape());
        for (int row = 0; row < host.rows(); row++) {
            double[] values = rowAt.apply(row);
            for (int i = 0; i < values.length; i++) {
                host.row(row).setFloat(i, (float) values[i]);
            }
        }
        lane.copy(host.view(), tensor);
    }

    static double[][] read(Lane lane, Tensor tensor) {
        HostTensor host = HostTensor.download(lane, tensor);
        return IntStream.range(0, host.rows())
                .mapToObj(row -> doubles(host.row(row)))
                .toArray(double[][]::new);
    }

    static double[] doubles(HostTensor row) {
        return IntStream.range(0, row.elements()).mapToDouble(row::getFloat).toArray();
    }
}
