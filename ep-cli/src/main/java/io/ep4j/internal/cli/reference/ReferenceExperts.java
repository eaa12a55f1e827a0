package io.ep4j.internal.cli.reference;

import io.ep4j.internal.cli.tensor.HostTensor;

/** A layer's experts, computed in FP32 on the host. */
@FunctionalInterface
public interface ReferenceExperts {
    /** Returns an expert's output for one token. It must not modify {@code token}. */
    float[] apply(int expert, float[] token);

    static ReferenceExperts identity() {
        return (expert, token) -> token;
    }

    /** Returns experts that multiply by their element of {@code scales}. */
    static ReferenceExperts scaling(HostTensor scales) {
        return (expert, token) -> {
            float scale = scales.getFloat(expert);
            float[] scaled = new float[token.length];
            for (int i = 0; i < token.length; i++) {
                scaled[i] = token[i] * scale;
            }
            return scaled;
        };
    }

    /**
     * Returns experts that compute {@code down · (silu(gate · x) × (up · x))}.
     *
     * @param gateUp {@code [experts, 2 × inner, hidden]}, the gate's rows first
     * @param down {@code [experts, hidden, inner]}
     */
    static ReferenceExperts gated(HostTensor gateUp, HostTensor down) {
        int inner = down.size(2);
        return (expert, token) -> {
            float[] both = multiply(gateUp, expert, token);
            float[] activated = new float[inner];
            for (int i = 0; i < inner; i++) {
                activated[i] = both[i] / (1 + (float) Math.exp(-both[i])) * both[inner + i];
            }
            return multiply(down, expert, activated);
        };
    }

    private static float[] multiply(HostTensor matrices, int expert, float[] vector) {
        float[] product = new float[matrices.size(1)];
        int element = expert * product.length * vector.length;
        for (int row = 0; row < product.length; row++) {
            for (float value : vector) {
                product[row] += matrices.getFloat(element++) * value;
            }
        }
        return product;
    }
}
