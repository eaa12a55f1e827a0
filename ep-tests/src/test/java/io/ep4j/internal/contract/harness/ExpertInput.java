package io.ep4j.internal.contract.harness;

import io.ep4j.Layout;
import io.ep4j.internal.cli.reference.HostBatch;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.ArrayList;
import java.util.List;

/**
 * A received row's visit to one local expert, in any layout.
 *
 * @param weightIndex the flat index of its weight in the batch's weights, and of that weight's gradient
 */
public record ExpertInput(int row, int localExpert, int weightIndex) {
    public static List<ExpertInput> allOf(HostBatch hostBatch) {
        List<ExpertInput> visits = new ArrayList<>();
        for (int row = 0; row < hostBatch.rows().rows(); row++) {
            if (hostBatch.layout() == Layout.TOKEN) {
                HostTensor ids = hostBatch.routing().requireExpertIds().row(row);
                for (int slot = 0; slot < ids.elements(); slot++) {
                    visits.add(new ExpertInput(row, (int) ids.getLong(slot), row * ids.elements() + slot));
                }
            } else {
                visits.add(new ExpertInput(row, hostBatch.expertOf(row), row));
            }
        }
        visits.removeIf(expertInput -> expertInput.localExpert() < 0);
        return visits;
    }
}
