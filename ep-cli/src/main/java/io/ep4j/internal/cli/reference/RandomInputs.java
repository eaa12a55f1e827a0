package io.ep4j.internal.cli.reference;

import io.ep4j.DataType;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.SplittableRandom;
import java.util.stream.IntStream;

/**
 * Seeded random BF16 tokens, each routed to distinct experts. A token is generated from its rank and index whenever it
 * is needed, so any rank can check any row without storing the other ranks' tokens.
 */
public final class RandomInputs implements Inputs {
    /** The bits that are random in four packed BF16 values: the sign, the fraction and the two lowest exponent bits. */
    private static final long RANDOM_BITS = 0x81ff_81ff_81ff_81ffL;

    /** The fixed exponent bits of those values, which put their magnitudes between 1/8 and 2. */
    private static final long EXPONENT_BITS = 0x3e00_3e00_3e00_3e00L;

    /** After this many draws of experts that a token already has, the token gets the next free expert. */
    private static final int MAX_DRAWS = 16;

    private final ContiguousPlacement placement;

    private final int hidden;
    private final long seed;
    private final List<HostTensor> ids = new ArrayList<>();
    private final List<HostTensor> weights = new ArrayList<>();

    /**
     * Draws every rank's routing.
     *
     * @param topK at most the number of experts
     * @param skew the n-th most popular expert is drawn in proportion to {@code n^-skew}; 0 is uniform
     */
    public RandomInputs(ContiguousPlacement placement, int topK, int hidden, int tokens, double skew, long seed) {
        this.placement = placement;

        this.hidden = hidden;
        this.seed = seed;
        List<Integer> byPopularity =
                new ArrayList<>(IntStream.range(0, placement.experts()).boxed().toList());
        Collections.shuffle(byPopularity, new Random(seed));
        double[] cumulative = new double[placement.experts()];
        for (int n = 0; n < cumulative.length; n++) {
            cumulative[n] = (n == 0 ? 0 : cumulative[n - 1]) + Math.pow(n + 1, -skew);
        }
        SplittableRandom random = new SplittableRandom(seed);
        boolean[] taken = new boolean[cumulative.length];
        int[] drawn = new int[topK];
        for (int rank = 0; rank < placement.ranks(); rank++) {
            ids.add(HostTensor.zeros(DataType.INT64, tokens, topK));
            weights.add(HostTensor.zeros(DataType.FP32, tokens, topK));
            for (int token = 0; token < tokens; token++) {
                for (int choice = 0; choice < topK; choice++) {
                    drawn[choice] = draw(cumulative, taken, random);
                    ids.get(rank).setLong(token * topK + choice, byPopularity.get(drawn[choice]));
                    weights.get(rank).setFloat(token * topK + choice, (0.5f + random.nextFloat()) / topK);
                }
                Arrays.stream(drawn).forEach(n -> taken[n] = false);
            }
        }
    }

    private static int draw(double[] cumulative, boolean[] taken, SplittableRandom random) {
        int n = 0;
        for (int attempt = 0; attempt == 0 || (taken[n] && attempt < MAX_DRAWS); attempt++) {
            int found = Arrays.binarySearch(cumulative, random.nextDouble(cumulative[cumulative.length - 1]));
            n = found < 0 ? -found - 1 : found;
        }
        while (taken[n]) {
            n = (n + 1) % taken.length;
        }
        taken[n] = true;
        return n;
    }

    /** Fills a BF16 tensor from a seed, at about the speed of memory. */
    public static HostTensor fill(HostTensor tensor, long seed) {
        SplittableRandom random = new SplittableRandom(seed);
        ByteBuffer bytes = tensor.bytes();
        while (bytes.remaining() >= Long.BYTES) {
            bytes.putLong((random.nextLong() & RANDOM_BITS) | EXPONENT_BITS);
        }
        while (bytes.hasRemaining()) {
            bytes.putShort((short) ((random.nextLong() & RANDOM_BITS) | EXPONENT_BITS));
        }
        return tensor;
    }

    /** Returns all the inputs of one rank. */
    public RankInputs part(int rank) {
        HostTensor tokens = HostTensor.zeros(DataType.BF16, tokens(rank), hidden);
        for (int token = 0; token < tokens(rank); token++) {
            fill(tokens.row(token), seedOf(rank, token));
        }
        return new RankInputs(tokens, null, ids(rank), weights(rank));
    }

    @Override
    public HostRow token(int rank, int token) {
        return new HostRow(fill(HostTensor.zeros(DataType.BF16, hidden), seedOf(rank, token)), null);
    }

    private long seedOf(int rank, int token) {
        return (seed << 48) ^ ((long) rank << 32) ^ token;
    }

    @Override
    public ContiguousPlacement placement() {
        return placement;
    }

    @Override
    public int hidden() {
        return hidden;
    }

    @Override
    public DataType type() {
        return DataType.BF16;
    }

    @Override
    public HostTensor ids(int rank) {
        return ids.get(rank);
    }

    @Override
    public HostTensor weights(int rank) {
        return weights.get(rank);
    }
}
