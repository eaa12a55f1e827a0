package org.example.torch;

import static org.example.torch.Views.forEp4j;
import static org.example.torch.Views.forTorch;

import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.LocalGroup;
import io.ep4j.Routing;
import org.bytedeco.javacpp.PointerScope;
import org.bytedeco.pytorch.Scalar;
import org.bytedeco.pytorch.T_TensorTensor_T;
import org.bytedeco.pytorch.Tensor;
import org.bytedeco.pytorch.global.torch;

/**
 * An MoE layer on two CPU ranks. PyTorch computes the routing and runs the SwiGLU experts. Nothing is copied between
 * the libraries: PyTorch reads the received rows and writes the outputs in ep4j's window, and ep4j reads the tokens and
 * writes the result in PyTorch's tensors.
 */
public final class TorchLayer {
    private static final int EXPERTS = 8;
    private static final int TOP_K = 2;
    private static final int TOKENS = 64;
    private static final int HIDDEN = 256;
    private static final int INNER = 512;
    private static final DispatchOptions BY_EXPERT = DispatchOptions.defaults().withLayout(Layout.EXPERT);

    // A real rank would hold only its own experts. Here every rank sees all experts, so that it can check its result.
    private final Tensor router = random(HIDDEN, HIDDEN, EXPERTS);
    private final Tensor gate = random(HIDDEN, EXPERTS, HIDDEN, INNER);
    private final Tensor up = random(HIDDEN, EXPERTS, HIDDEN, INNER);
    private final Tensor down = random(INNER, EXPERTS, INNER, HIDDEN);

    private TorchLayer() {}

    public static void main(String[] args) {
        torch.manual_seed(1);
        TorchLayer layer = new TorchLayer();
        GroupSpec spec = GroupSpec.builder()
                .experts(EXPERTS)
                .topK(TOP_K)
                .hidden(HIDDEN)
                .maxTokens(TOKENS)
                .rowTypes(DataType.FP32)
                .build();
        try (LocalGroup local =
                ExpertGroup.openLocal(spec, 2, GroupOptions.defaults().withDevice(DeviceId.CPU))) {
            local.map(layer::runAndCheck).forEach(System.out::println);
        }
    }

    private String runAndCheck(ExpertGroup group) {
        // The scope keeps PyTorch's tensors alive while ep4j has views of them, and then frees them.
        try (PointerScope scope = new PointerScope()) {
            Tensor tokens = torch.randn(TOKENS, HIDDEN);
            T_TensorTensor_T best = torch.topk(tokens.mm(router), TOP_K);
            Tensor weights = torch.softmax(best.get0(), 1);
            Tensor ids = best.get1();

            Tensor result = torch.empty_like(tokens);
            Routing routing = new Routing(forEp4j(ids), forEp4j(weights));
            try (Dispatched batch = group.dispatch(forEp4j(tokens), routing, BY_EXPERT)) {
                runExperts(group, batch);
                group.combine(batch, forEp4j(result));
            }

            double error = result.sub(dense(tokens, ids, weights)).abs().max().item_double();
            if (!(error < 1e-4)) {
                throw new IllegalStateException("rank " + group.rank() + " differs from the dense layer by " + error);
            }
            return "rank " + group.rank() + " matches the dense layer, within " + (float) error;
        }
    }

    private void runExperts(ExpertGroup group, Dispatched batch) {
        Tensor rows = forTorch(batch.rows());
        Tensor outputs = forTorch(batch.outputs());
        Tensor counts = forTorch(batch.expertCounts());
        Tensor ends = forTorch(batch.expertEnds());
        for (int local = 0; local < group.localExperts(); local++) {
            int expert = group.firstExpert() + local;
            long count = counts.get(local).item_long();
            long start = ends.get(local).item_long() - count;
            Tensor inner = inner(rows.narrow(0, start, count), expert);
            torch.mm_out(outputs.narrow(0, start, count), inner, down.get(expert));
        }
    }

    /** Runs every expert on every token, with a weight of zero where it was not chosen. */
    private Tensor dense(Tensor tokens, Tensor ids, Tensor weights) {
        Tensor shares = torch.zeros(TOKENS, EXPERTS).scatter(1, ids, weights);
        Tensor sum = torch.zeros_like(tokens);
        for (int expert = 0; expert < EXPERTS; expert++) {
            sum.add_(inner(tokens, expert).mm(down.get(expert)).mul(shares.narrow(1, expert, 1)));
        }
        return sum;
    }

    private Tensor inner(Tensor rows, int expert) {
        return torch.silu(rows.mm(gate.get(expert))).mul(rows.mm(up.get(expert)));
    }

    private static Tensor random(int inputs, long... shape) {
        return torch.randn(shape).div(new Scalar(Math.sqrt(inputs)));
    }
}
