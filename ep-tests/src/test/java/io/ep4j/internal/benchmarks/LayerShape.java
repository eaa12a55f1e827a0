package io.ep4j.internal.benchmarks;

import io.ep4j.GroupSpec;
import java.util.List;

/** The shape of an MoE layer. */
record LayerShape(String name, int experts, int topK, int hidden) {
    static final LayerShape DEEPSEEK_V3 = new LayerShape("DeepSeek-V3", 256, 8, 7168);
    static final List<LayerShape> COMMON_MODELS = List.of(
            DEEPSEEK_V3,
            new LayerShape("Qwen3-235B", 128, 8, 4096),
            new LayerShape("Mixtral 8x7B", 8, 2, 4096),
            new LayerShape("gpt-oss-120b", 128, 4, 2880));

    LayerShape withHidden(int value) {
        return new LayerShape(name, experts, topK, value);
    }

    GroupSpec.Builder spec(int tokens) {
        return GroupSpec.builder().experts(experts).topK(topK).hidden(hidden).maxTokens(tokens);
    }

    /** Returns the options of {@code ep bench} for this shape. */
    String options() {
        return "--experts " + experts + " --top-k " + topK + " --hidden " + hidden;
    }

    @Override
    public String toString() {
        return "top-" + topK + " of " + experts + ", hidden " + hidden;
    }
}
