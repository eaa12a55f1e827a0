package org.example.moe;

import static io.ep4j.DataType.FP32;
import static io.ep4j.DataType.INT32;

import io.ep4j.CombineOptions;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupSpec;
import io.ep4j.Lane;
import io.ep4j.Layout;
import io.ep4j.LocalGroup;
import io.ep4j.Pending;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/**
 * Decodes with two micro-batches, each on its own lane, so that the rows of one travel while the experts of the other
 * run.
 *
 * <p>The experts here return their input. Each token chooses two experts with weight 1, so every step doubles the
 * token.
 */
public final class DecodeLoop {
    private static final int EXPERTS = 8;
    private static final int TOKENS = 4;
    private static final int HIDDEN = 128;
    private static final int STEPS = 10;
    private static final DispatchOptions DECODE = DispatchOptions.defaults().withLayout(Layout.MASKED);

    private DecodeLoop() {}

    public static void main(String[] args) {
        GroupSpec spec = GroupSpec.builder()
                .experts(EXPERTS)
                .topK(2)
                .hidden(HIDDEN)
                .maxTokens(TOKENS)
                .maxDecodeTokens(TOKENS)
                .rowTypes(FP32)
                .layouts(Layout.MASKED)
                .lanes(2)
                .build();
        try (LocalGroup local = ExpertGroup.openLocal(spec, 2)) {
            // Ranks that share a GPU must all have allocated before any of them makes a call.
            List<List<MicroBatch>> batches =
                    local.map(group -> List.of(new MicroBatch(group, 0), new MicroBatch(group, 1)));
            local.map(group -> decode(group, batches.get(group.rank()))).forEach(System.out::println);
        }
    }

    private static String decode(ExpertGroup group, List<MicroBatch> batches) {
        MicroBatch a = batches.get(0);
        MicroBatch b = batches.get(1);
        for (int step = 0; step < STEPS; step++) {
            Pending<Dispatched> dispatchA = a.sendDispatch();
            Pending<Dispatched> dispatchB = b.sendDispatch();
            try (Dispatched batchA = dispatchA.receive()) {
                Pending<Tensor> combineA = a.runExperts(batchA); // b's rows travel meanwhile.
                try (Dispatched batchB = dispatchB.receive()) {
                    Pending<Tensor> combineB = b.runExperts(batchB); // a's outputs travel meanwhile.
                    a.advanceTo(combineA.receive());
                    b.advanceTo(combineB.receive());
                }
            }
        }
        group.check();
        return "rank " + group.rank() + " after " + STEPS + " steps: " + a.lastElement() + " and " + b.lastElement();
    }

    /** One micro-batch's lane and tensors, which are allocated once and reused in every step. */
    private static final class MicroBatch {
        private final Lane lane;
        private final Routing routing;
        private Tensor tokens;
        private Tensor next;

        MicroBatch(ExpertGroup group, int index) {
            lane = group.lane(index);
            int[] ids = IntStream.range(0, 2 * TOKENS)
                    .map(choice -> (3 * choice + index) % EXPERTS)
                    .toArray();
            routing = new Routing(
                    upload(group, Tensor.ofBuffer(Buffers.ints(ids), INT32, TOKENS, 2)), upload(group, filled(1, 2)));
            tokens = upload(group, filled(2 * group.rank() + index + 1, HIDDEN));
            next = group.allocate(FP32, TOKENS, HIDDEN);
        }

        Pending<Dispatched> sendDispatch() {
            return lane.sendDispatch(tokens, routing, DECODE);
        }

        /**
         * Copies the rows to the outputs, and starts the combine. A real model would instead launch a grouped GEMM on
         * {@code lane.stream()}, masked by {@code batch.expertCounts()}.
         */
        Pending<Tensor> runExperts(Dispatched batch) {
            lane.copy(batch.rows(), batch.outputs());
            return lane.sendCombine(batch, next, CombineOptions.defaults());
        }

        void advanceTo(Tensor result) {
            next = tokens;
            tokens = result;
        }

        float lastElement() {
            ByteBuffer row = Buffers.floats(new float[HIDDEN]);
            lane.copy(tokens.slice(TOKENS - 1, TOKENS), Tensor.ofBuffer(row, FP32, 1, HIDDEN));
            return row.getFloat(4 * (HIDDEN - 1));
        }
    }

    private static Tensor filled(float value, int columns) {
        float[] values = new float[TOKENS * columns];
        Arrays.fill(values, value);
        return Tensor.ofBuffer(Buffers.floats(values), FP32, TOKENS, columns);
    }

    private static Tensor upload(ExpertGroup group, Tensor onHost) {
        Tensor onDevice = group.allocate(onHost.type(), onHost.shape());
        group.copy(onHost, onDevice);
        return onDevice;
    }
}
