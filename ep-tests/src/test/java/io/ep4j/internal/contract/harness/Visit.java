package io.ep4j.internal.contract.harness;

import io.ep4j.Layout;
import io.ep4j.internal.cli.reference.Received;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.ArrayList;
import java.util.List;

/**
 * A received row's visit to one local expert, in any layout.
 *
 * @param weight the flat index of its weight in the batch's weights, and of that weight's gradient
 */
public record Visit(int row, int localExpert, int weight) {
    public static List<Visit> allOf(Received received) {
        List<Visit> visits = new ArrayList<>();
        for (int row = 0; row < received.rows().rows(); row++) {
            if (received.layout() == Layout.TOKEN) {
                HostTensor ids = received.routes().requireExpertIds().row(row);
                for (int slot = 0; slot < ids.elements(); slot++) {
                    visits.add(new Visit(row, (int) ids.getLong(slot), row * ids.elements() + slot));
                }
            } else {
                visits.add(new Visit(row, received.expertOf(row), row));
            }
        }
        visits.removeIf(visit -> visit.localExpert() < 0);
        return visits;
    }
}
