package io.ep4j.internal.survival;

import io.ep4j.BadCallException;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.Consumer;

/**
 * Runs one CPU rank's steps through a layer of small whole numbers, whose result is exact in any order of summation.
 * Every step has new tokens and routing, so a stale or missing row is detected.
 */
final class ExactLayer {
    static final int EXPERTS = 20;

    private static final int TOP_K = 3;
    private static final int HIDDEN = 256;
    private static final int TOKENS = 64;
    private static final DispatchOptions OPTIONS = DispatchOptions.defaults().withLayout(Layout.EXPERT);

    static final GroupSpec SPEC = GroupSpec.builder()
            .experts(EXPERTS)
            .topK(TOP_K)
            .hidden(HIDDEN)
            .maxTokens(TOKENS)
            .rowTypes(DataType.FP32)
            .layouts(Layout.EXPERT)
            .maxExpertAlignment(1)
            .build();

    private final ExpertGroup group;
    private final SplittableRandom random;
    private final ByteBuffer tokens = words(TOKENS * HIDDEN);
    private final ByteBuffer ids = words(TOKENS * TOP_K);
    private final ByteBuffer weights = words(TOKENS * TOP_K);
    private final ByteBuffer result = words(TOKENS * HIDDEN);
    private final ByteBuffer rows;
    private final ByteBuffer expertSlots;

    ExactLayer(ExpertGroup group) {
        this.group = group;
        random = new SplittableRandom(1000L * group.generation() + group.rank());
        rows = words(group.ranks() * TOKENS * TOP_K * HIDDEN);
        expertSlots = words(group.ranks() * TOKENS * TOP_K);
    }

    /**
     * Dispatches and combines, and throws {@link AssertionError} unless the result is exact.
     *
     * @param before is told the name of each call just before it
     */
    void step(Consumer<String> before) {
        int count = 1 + random.nextInt(TOKENS);
        for (int i = 0; i < count * HIDDEN; i++) {
            tokens.putFloat(4 * i, random.nextInt(-500, 500));
        }
        for (int i = 0; i < count * TOP_K; i++) {
            ids.putInt(4 * i, random.nextInt(-1, EXPERTS));
            weights.putFloat(4 * i, random.nextInt(1, 5));
        }
        before.accept("dispatch");
        try (Dispatched batch = dispatch(count)) {
            runExperts(batch);
            before.accept("combine");
            group.combine(batch, Tensor.ofBuffer(result, DataType.FP32, count, HIDDEN));
        }
        for (int token = 0; token < count; token++) {
            check(token);
        }
    }

    /** Makes the last rank route choice 2 of token 1 to an expert, and returns why the dispatch was rejected. */
    String rejectionOf(int expert) {
        for (int i = 0; i < 2 * TOP_K; i++) {
            ids.putInt(4 * i, i == TOP_K + 2 && group.rank() == group.ranks() - 1 ? expert : -1);
        }
        try {
            dispatch(2).close();
        } catch (BadCallException e) {
            return String.valueOf(e.getMessage());
        }
        throw new AssertionError("a dispatch to expert " + expert + " was accepted");
    }

    /** Returns whether any rank passes true. */
    boolean any(boolean mine) {
        Tensor flag = Tensor.ofBuffer(expertSlots.putInt(0, mine ? 1 : 0), DataType.INT32, 1);
        group.collectives().allReduce(flag, flag);
        return expertSlots.getInt(0) > 0;
    }

    private Dispatched dispatch(int count) {
        return group.dispatch(
                Tensor.ofBuffer(tokens, DataType.FP32, count, HIDDEN),
                new Routing(
                        Tensor.ofBuffer(ids, DataType.INT32, count, TOP_K),
                        Tensor.ofBuffer(weights, DataType.FP32, count, TOP_K)),
                OPTIONS);
    }

    /** Expert e multiplies by e + 1. */
    private void runExperts(Dispatched batch) {
        int count = batch.rowCount();
        Tensor values = Tensor.ofBuffer(rows, DataType.FP32, count, HIDDEN);
        group.copy(batch.rows().slice(0, count), values);
        group.copy(batch.expertIds().slice(0, count), Tensor.ofBuffer(expertSlots, DataType.INT32, count));
        List<Integer> experts = group.placement().expertsOn(group.rank());
        for (int row = 0; row < count; row++) {
            int factor = experts.get(expertSlots.getInt(4 * row)) + 1;
            for (int at = 4 * row * HIDDEN; at < 4 * (row + 1) * HIDDEN; at += 4) {
                rows.putFloat(at, factor * rows.getFloat(at));
            }
        }
        group.copy(values, batch.outputs().slice(0, count));
    }

    private void check(int token) {
        float factor = 0;
        for (int at = 4 * token * TOP_K; at < 4 * (token + 1) * TOP_K; at += 4) {
            factor += weights.getFloat(at) * (ids.getInt(at) + 1);
        }
        for (int at = 4 * token * HIDDEN; at < 4 * (token + 1) * HIDDEN; at += 4) {
            if (result.getFloat(at) != factor * tokens.getFloat(at)) {
                throw new AssertionError("token " + token + " came back as " + result.getFloat(at) + ", not "
                        + factor * tokens.getFloat(at));
            }
        }
    }

    private static ByteBuffer words(int count) {
        return ByteBuffer.allocateDirect(4 * count).order(ByteOrder.LITTLE_ENDIAN);
    }
}
