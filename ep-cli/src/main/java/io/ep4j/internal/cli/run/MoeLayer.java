package io.ep4j.internal.cli.run;

import io.ep4j.DataType;
import io.ep4j.internal.cli.reference.ContiguousPlacement;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.reference.RandomInputs;
import io.ep4j.internal.cli.reference.ReferenceExperts;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.stream.IntStream;

/** An MoE layer to run: every rank's tokens and routing, and the experts. */
record MoeLayer(Inputs.Stored inputs, ReferenceExperts experts) {
    private static final int EXPERTS = 16;
    private static final int TOP_K = 4;
    private static final int HIDDEN = 256;
    private static final int INNER = 16;
    private static final int TOKENS = 64;

    /** Returns the small layer of gated experts that runs when there is no input file. It is the same every time. */
    static MoeLayer sample(int ranks) {
        RandomInputs random = new RandomInputs(new ContiguousPlacement(EXPERTS, ranks), TOP_K, HIDDEN, TOKENS, 0, 1);
        return new MoeLayer(
                new Inputs.Stored(
                        EXPERTS,
                        IntStream.range(0, ranks).mapToObj(random::part).toList()),
                ReferenceExperts.gated(
                        RandomInputs.fill(HostTensor.zeros(DataType.BF16, EXPERTS, 2 * INNER, HIDDEN), 2),
                        RandomInputs.fill(HostTensor.zeros(DataType.BF16, EXPERTS, HIDDEN, INNER), 3)));
    }
}
