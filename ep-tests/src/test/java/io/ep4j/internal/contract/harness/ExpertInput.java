package io.ep4j.internal.contract.harness;

import io.ep4j.Layout;
import io.ep4j.internal.cli.reference.HostBatch;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.ArrayList;
import java.util.List;

/**
 * A pair of a received row and one local expert that must process the row, in any layout.
 *
 * @param weightIndex the flat index of the pair's weight in the batch's weights, and of that weight's gradient
 */
public record ExpertInput(int row, int localExpert, int weightIndex) {
    public static List<ExpertInput> allOf(HostBatch hostBatch) {
        List<ExpertInput> inputs = new ArrayList<>();
        for (int row = 0; row < hostBatch.rows().rows(); row++) {
            if (hostBatch.layout() == Layout.TOKEN) {
                HostTensor ids = hostBatch.routing().requireExpertIds().row(row);
                for (int choice = 0; choice < ids.elements(); choice++) {
                    inputs.add(new ExpertInput(row, (int) ids.getLong(choice), row * ids.elements() + choice));
                }
            } else {
                inputs.add(new ExpertInput(row, hostBatch.expertOf(row), row));
            }
        }
        inputs.removeIf(expertInput -> expertInput.localExpert() < 0);
        return inputs;
    }
}
