package io.ep4j.internal.contract.harness;

import io.ep4j.DataType;
import io.ep4j.ScaleFormat;
import io.ep4j.internal.cli.reference.HostRow;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;

/**
 * Builds seeded tokens and routing for all ranks. The defaults are irregular on purpose: the ranks have different
 * numbers of experts and tokens, and the last scale block of a row is short.
 */
public final class InputsBuilder {
    private final int ranks;
    private int experts;
    private int topK = 3;
    private int hidden = 200;
    private int[] tokens = {13, 5, 20, 1};
    private DataType type = DataType.BF16;
    private DataType idType = DataType.INT64;
    private ScaleFormat scaleFormat = ScaleFormat.FP32;
    private Router router = (token, choice, randomId) -> randomId;
    private long seed;

    /** Chooses the expert id for one top-k choice of a token. */
    @FunctionalInterface
    public interface Router {
        /** Returns the id. {@code randomId} is a random valid id, which may repeat that of another choice. */
        long route(int token, int choice, int randomId);
    }

    private InputsBuilder(int ranks) {
        this.ranks = ranks;
        experts = 2 * ranks + 1;
    }

    public static InputsBuilder ofRanks(int ranks) {
        return new InputsBuilder(ranks);
    }

    public static InputsBuilder forTarget(Target target) {
        return new InputsBuilder(target.ranks());
    }

    public InputsBuilder experts(int value) {
        experts = value;
        return this;
    }

    public InputsBuilder topK(int value) {
        topK = value;
        return this;
    }

    public InputsBuilder hidden(int value) {
        hidden = value;
        return this;
    }

    /** Sets the number of tokens of each rank. If there are more ranks than values, the values repeat. */
    public InputsBuilder tokens(int... values) {
        tokens = values.clone();
        return this;
    }

    public InputsBuilder type(DataType value) {
        type = value;
        return this;
    }

    /** Makes the tokens FP8, with scales of their own. */
    public InputsBuilder fp8(ScaleFormat value) {
        type = DataType.FP8_E4M3;
        scaleFormat = value;
        return this;
    }

    public InputsBuilder idType(DataType value) {
        idType = value;
        return this;
    }

    public InputsBuilder router(Router value) {
        router = value;
        return this;
    }

    public InputsBuilder seed(long value) {
        seed = value;
        return this;
    }

    /** Makes the inputs. The weight of a skipped choice is NaN, so that a sum that wrongly includes it fails. */
    public Inputs.Stored build() {
        SplittableRandom random = new SplittableRandom(Targets.seed() * 1_000_003 + seed);
        List<Inputs.RankInputs> parts = new ArrayList<>();
        for (int rank = 0; rank < ranks; rank++) {
            int count = tokens[rank % tokens.length];
            HostTensor ids = HostTensor.zeros(idType, count, topK);
            HostTensor weights = HostTensor.zeros(DataType.FP32, count, topK);
            for (int i = 0; i < ids.elements(); i++) {
                ids.setLong(i, router.route(i / topK, i % topK, random.nextInt(experts)));
                weights.setFloat(i, ids.getLong(i) == -1 ? Float.NaN : random.nextFloat(0.05f, 1));
            }
            HostTensor x = HostTensor.zeros(type.isWideFloat() ? type : DataType.FP32, count, hidden);
            float magnitude = 1;
            for (int i = 0; i < x.elements(); i++) {
                // Scale blocks differ in magnitude, so that a scale in the wrong position fails the check.
                magnitude = i % hidden % HostRow.SCALE_BLOCK == 0 ? Math.scalb(1f, random.nextInt(-4, 5)) : magnitude;
                x.setFloat(i, magnitude * (float) random.nextGaussian());
            }
            parts.add(type.isWideFloat() ? new Inputs.RankInputs(x, null, ids, weights) : inFp8(x, ids, weights));
        }
        return new Inputs.Stored(experts, parts);
    }

    /** Returns the tokens of one set of inputs with the routing of another. */
    public static Inputs.Stored routedLike(Inputs.Stored routing, Inputs.Stored tokens) {
        List<Inputs.RankInputs> parts = new ArrayList<>();
        for (int rank = 0; rank < routing.ranks(); rank++) {
            Inputs.RankInputs part = tokens.parts().get(rank);
            parts.add(new Inputs.RankInputs(part.tokens(), part.scales(), routing.ids(rank), routing.weights(rank)));
        }
        return new Inputs.Stored(routing.experts(), parts);
    }

    /** Returns the same inputs with every weight set to 1. */
    static Inputs.Stored withUnitWeights(Inputs.Stored inputs) {
        List<Inputs.RankInputs> parts = new ArrayList<>();
        for (Inputs.RankInputs part : inputs.parts()) {
            HostTensor ones = HostTensor.zeros(DataType.FP32, part.ids().shape());
            for (int i = 0; i < ones.elements(); i++) {
                ones.setFloat(i, 1);
            }
            parts.add(new Inputs.RankInputs(part.tokens(), part.scales(), part.ids(), ones));
        }
        return new Inputs.Stored(inputs.experts(), parts);
    }

    private Inputs.RankInputs inFp8(HostTensor wide, HostTensor ids, HostTensor weights) {
        HostTensor x = HostTensor.zeros(DataType.FP8_E4M3, wide.shape());
        HostTensor oneRow = new HostRow(HostTensor.zeros(DataType.FP32, hidden), null)
                .castToFp8(scaleFormat)
                .scales();
        HostTensor scales = HostTensor.zeros(oneRow.type(), wide.size(0), oneRow.elements());
        for (int token = 0; token < wide.size(0); token++) {
            HostRow cast = HostRow.of(wide, null, token).castToFp8(scaleFormat);
            x.row(token).bytes().put(cast.values().bytes());
            scales.row(token).bytes().put(cast.scales().bytes());
        }
        return new Inputs.RankInputs(x, scales, ids, weights);
    }

    @Override
    public String toString() {
        return ranks + " ranks, top-" + topK + " of " + experts + ", hidden " + hidden + ", tokens "
                + Arrays.toString(tokens) + ", " + type + ", " + idType + " ids, seed " + seed;
    }
}
