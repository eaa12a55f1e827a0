package io.ep4j;

import java.util.List;

/**
 * What {@link ExpertPlacement#rebalanced} returns: a new placement, and how the experts' weights get there.
 *
 * @param placement the new placement, which has every expert
 * @param transfers one for each slot that gets another expert, in the order of the receiving ranks and slots. Every
 *     transfer reads the old placement, so one transfer's source may be another's target
 * @param missingExperts the experts that the old placement lacked, ascending. They have no transfers. After the
 *     transfers, load their weights into every slot that the new placement gives them
 */
@LibraryMade
public record Rebalance(ExpertPlacement placement, List<ExpertTransfer> transfers, List<Integer> missingExperts) {
    public Rebalance {
        transfers = List.copyOf(transfers);
        missingExperts = List.copyOf(missingExperts);
    }
}
