package io.ep4j.internal.cli.reference;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The inputs of all ranks to one dispatch. Tokens are fetched one at a time, so they need not all be in memory. */
public interface Inputs {
    ContiguousPlacement placement();

    int hidden();

    /** Returns the tokens' type. */
    DataType type();

    /** Returns a rank's expert ids, {@code [tokens, topK]}. */
    HostTensor ids(int rank);

    /** Returns a rank's routing weights, {@code [tokens, topK]}. */
    HostTensor weights(int rank);

    /** Returns one token as its rank passes it to dispatch. */
    HostRow token(int rank, int token);

    default int topK() {
        return ids(0).size(1);
    }

    default int ranks() {
        return placement().ranks();
    }

    default int tokens(int rank) {
        return ids(rank).size(0);
    }

    /** Returns one token as it must arrive, which is after any cast to FP8. */
    default HostRow delivered(int rank, int token, DispatchOptions options) {
        HostRow hostRow = token(rank, token);
        return options.castToFp8() && type().isWideFloat() ? hostRow.castToFp8(options.scaleFormat()) : hostRow;
    }

    /**
     * The inputs of one rank.
     *
     * @param scales the scales of FP8 tokens
     */
    record RankInputs(HostTensor tokens, @Nullable HostTensor scales, HostTensor ids, HostTensor weights) {}

    /** Inputs that are all in memory. */
    record Stored(int experts, List<RankInputs> parts) implements Inputs {
        public Stored {
            parts = List.copyOf(parts);
        }

        @Override
        public ContiguousPlacement placement() {
            return new ContiguousPlacement(experts, parts.size());
        }

        @Override
        public int hidden() {
            return parts.get(0).tokens().size(1);
        }

        @Override
        public DataType type() {
            return parts.get(0).tokens().type();
        }

        @Override
        public HostTensor ids(int rank) {
            return parts.get(rank).ids();
        }

        @Override
        public HostTensor weights(int rank) {
            return parts.get(rank).weights();
        }

        @Override
        public HostRow token(int rank, int token) {
            return HostRow.of(parts.get(rank).tokens(), parts.get(rank).scales(), token);
        }

        /** Returns the largest number of tokens on any rank, and at least 1. */
        public int maxTokens() {
            return parts.stream().mapToInt(part -> part.ids().size(0)).reduce(1, Math::max);
        }
    }
}
