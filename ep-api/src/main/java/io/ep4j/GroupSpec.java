package io.ep4j;

import java.util.Arrays;
import java.util.Collections;
import java.util.EnumSet;
import java.util.List;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * The shapes, types and capacity that a group is opened for. All ranks pass the same.
 */
public final class GroupSpec {
    private final int experts;
    private final int spareSlots;
    private final int topK;
    private final int hidden;
    private final int maxTokens;
    private final int maxDecodeTokens;
    private final long maxReceivedRows;
    private final Set<DataType> rowTypes;
    private final DataType outputType;
    private final Set<Layout> layouts;
    private final int maxExpertAlignment;
    private final int maxScaleBytes;
    private final int lanes;
    private final long channelBytes;
    private final boolean kernelChannels;

    private GroupSpec(Builder from) {
        experts = from.experts;
        spareSlots = from.spareSlots;
        topK = from.topK;
        hidden = from.hidden;
        maxTokens = from.maxTokens;
        maxDecodeTokens = from.maxDecodeTokens;
        maxReceivedRows = from.maxReceivedRows;
        maxExpertAlignment = from.maxExpertAlignment;
        maxScaleBytes = from.maxScaleBytes;
        lanes = from.lanes;
        channelBytes = from.channelBytes;
        kernelChannels = from.kernelChannels;
        rowTypes = sorted(from.rowTypes);
        layouts = sorted(from.layouts);
        outputType = from.outputType != null
                ? from.outputType
                : rowTypes.stream().filter(DataType::isWideFloat).findFirst().orElse(DataType.BF16);

        int min = experts == 0 && topK == 0 && hidden == 0 && maxTokens == 0 ? 0 : 1;
        requireRange("experts", experts, min, 1 << 16);
        requireRange("spareSlots", spareSlots, 0, min == 0 ? 0 : (1 << 16) - experts);
        requireRange("topK", topK, min, 128);
        requireRange("hidden", hidden, min, 1 << 24);
        requireRange("maxTokens", maxTokens, min, 1 << 22);
        requireRange("maxDecodeTokens", maxDecodeTokens, 0, maxTokens);
        requireRange("maxReceivedRows", maxReceivedRows, 0, Long.MAX_VALUE);
        requireRange("maxExpertAlignment", maxExpertAlignment, 1, 1 << 12);
        requireRange("maxScaleBytes", maxScaleBytes, 0, 1 << 24);
        requireRange("lanes", lanes, 1, 16);
        requireRange("channelBytes", channelBytes, 0, 1L << 40);
        if (kernelChannels && channelBytes == 0) {
            throw new BadConfigException(
                    "the spec has kernelChannels, but its channelBytes is 0; set it to the size of the channel window");
        }
        if (rowTypes.isEmpty()
                || !rowTypes.stream().allMatch(t -> t.isWideFloat() || t == DataType.FP8_E4M3 || t == DataType.UINT8)) {
            throw new BadConfigException(
                    "rowTypes is " + rowTypes + "; name some of BF16, FP16, FP32, FP8_E4M3 and UINT8");
        }
        if (!outputType.isWideFloat()) {
            throw new BadConfigException("outputType is " + outputType + "; use BF16, FP16 or FP32");
        }
        if (layouts.isEmpty()) {
            throw new BadConfigException("layouts is empty; name those that dispatch will use");
        }
    }

    /** Returns a spec for collectives alone, as tensor parallelism needs; {@link #toBuilder} can add channels. */
    public static GroupSpec withoutExperts() {
        return builder().build();
    }

    /** Starts a spec. For dispatch, set {@code experts}, {@code topK}, {@code hidden} and {@code maxTokens}. */
    public static Builder builder() {
        return new Builder();
    }

    /** Starts a spec from this one's values. */
    public Builder toBuilder() {
        return builder()
                .experts(experts)
                .spareSlots(spareSlots)
                .topK(topK)
                .hidden(hidden)
                .maxTokens(maxTokens)
                .maxDecodeTokens(maxDecodeTokens)
                .maxReceivedRows(maxReceivedRows)
                .rowTypes(rowTypes.toArray(DataType[]::new))
                .outputType(outputType)
                .layouts(layouts.toArray(Layout[]::new))
                .maxExpertAlignment(maxExpertAlignment)
                .maxScaleBytes(maxScaleBytes)
                .lanes(lanes)
                .channelBytes(channelBytes)
                .kernelChannels(kernelChannels);
    }

    /** Returns the experts of all ranks; 0, with {@code topK}, {@code hidden} and {@code maxTokens}, for a group without experts. */
    public int experts() {
        return experts;
    }

    /**
     * Returns the extra expert slots of all ranks together, which an {@link ExpertPlacement} can fill with replicas.
     */
    public int spareSlots() {
        return spareSlots;
    }

    public int topK() {
        return topK;
    }

    public int hidden() {
        return hidden;
    }

    /** Returns the most tokens that a rank brings to one dispatch. */
    public int maxTokens() {
        return maxTokens;
    }

    /**
     * Returns the most tokens that a rank brings to one low-latency dispatch. 0 means {@code maxTokens} on path {@code
     * low-latency}. On other paths, 0 means that the group has no low-latency protocol.
     */
    public int maxDecodeTokens() {
        return maxDecodeTokens;
    }

    /**
     * Returns the most rows that a rank may receive, without padding. 0 means the worst case, unless that would take
     * over 256 MiB. The default is then at most {@code 2 × maxTokens × topK}.
     */
    public long maxReceivedRows() {
        return maxReceivedRows;
    }

    /**
     * Returns the types that received rows may have. UINT8 stands for rows of any format, which may be as wide as the
     * widest of these types' rows of {@code hidden} elements.
     */
    public Set<DataType> rowTypes() {
        return rowTypes;
    }

    /** Returns the type of the experts' outputs and of combined results. */
    public DataType outputType() {
        return outputType;
    }

    public Set<Layout> layouts() {
        return layouts;
    }

    /** Returns the largest {@link DispatchOptions#expertAlignment()} in use. */
    public int maxExpertAlignment() {
        return maxExpertAlignment;
    }

    /**
     * Returns the most bytes of UINT8 scales that a row may have. There is always room for an FP8 row's usual {@code 4
     * × ceil(hidden / 128)} bytes if the row types include FP8, so 0 is enough for MXFP8.
     */
    public int maxScaleBytes() {
        return maxScaleBytes;
    }

    /** Returns how many micro-batches can be in flight. */
    public int lanes() {
        return lanes;
    }

    /** Returns the size of the channel window; 0 for a group without channels. */
    public long channelBytes() {
        return channelBytes;
    }

    /**
     * Returns whether the caller's own kernels use the channels, through {@link ExpertGroup#kernelChannelsAddress}. The
     * group then takes only a network backend that can serve a running kernel.
     */
    public boolean kernelChannels() {
        return kernelChannels;
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof GroupSpec that && values().equals(that.values());
    }

    @Override
    public int hashCode() {
        return values().hashCode();
    }

    @Override
    public String toString() {
        return "GroupSpec[experts=" + experts + ", spareSlots=" + spareSlots + ", topK=" + topK + ", hidden=" + hidden
                + ", maxTokens=" + maxTokens + ", maxDecodeTokens=" + maxDecodeTokens + ", maxReceivedRows="
                + maxReceivedRows + ", rowTypes=" + rowTypes + ", outputType=" + outputType + ", layouts=" + layouts
                + ", maxExpertAlignment=" + maxExpertAlignment + ", maxScaleBytes=" + maxScaleBytes + ", lanes=" + lanes
                + ", channelBytes=" + channelBytes + ", kernelChannels=" + kernelChannels
                + "]";
    }

    private List<?> values() {
        return Arrays.asList(
                experts,
                spareSlots,
                topK,
                hidden,
                maxTokens,
                maxDecodeTokens,
                maxReceivedRows,
                rowTypes,
                outputType,
                layouts,
                maxExpertAlignment,
                maxScaleBytes,
                lanes,
                channelBytes,
                kernelChannels);
    }

    private static <E extends Enum<E>> Set<E> sorted(Set<E> values) {
        return values.isEmpty() ? values : Collections.unmodifiableSet(EnumSet.copyOf(values));
    }

    private static void requireRange(String name, long value, long min, long max) {
        if (value < min || value > max) {
            throw new BadConfigException(
                    "the spec's " + name + " is " + value + "; set it to a value from " + min + " to " + max);
        }
    }

    /** Collects the values of a {@link GroupSpec}, where each is described. */
    public static final class Builder {
        private int experts;
        private int spareSlots;
        private int topK;
        private int hidden;
        private int maxTokens;
        private int maxDecodeTokens;
        private long maxReceivedRows;
        private Set<DataType> rowTypes = Set.of(DataType.BF16, DataType.FP8_E4M3);
        private @Nullable DataType outputType;
        private Set<Layout> layouts = Set.of(Layout.TOKEN, Layout.EXPERT);
        private int maxExpertAlignment = 128;
        private int maxScaleBytes;
        private int lanes = 1;
        private long channelBytes;
        private boolean kernelChannels;

        private Builder() {}

        public Builder experts(int value) {
            experts = value;
            return this;
        }

        public Builder spareSlots(int value) {
            spareSlots = value;
            return this;
        }

        public Builder topK(int value) {
            topK = value;
            return this;
        }

        public Builder hidden(int value) {
            hidden = value;
            return this;
        }

        public Builder maxTokens(int value) {
            maxTokens = value;
            return this;
        }

        public Builder maxDecodeTokens(int value) {
            maxDecodeTokens = value;
            return this;
        }

        public Builder maxReceivedRows(long value) {
            maxReceivedRows = value;
            return this;
        }

        /** Replaces the default, BF16 and FP8. */
        public Builder rowTypes(DataType... values) {
            rowTypes = Set.copyOf(Arrays.asList(values));
            return this;
        }

        /** Replaces the default: the first of BF16, FP16 and FP32 among the row types, or else BF16. */
        public Builder outputType(DataType value) {
            outputType = value;
            return this;
        }

        /** Replaces the default, {@code TOKEN} and {@code EXPERT}. */
        public Builder layouts(Layout... values) {
            layouts = Set.copyOf(Arrays.asList(values));
            return this;
        }

        /** Replaces the default, 128. */
        public Builder maxExpertAlignment(int value) {
            maxExpertAlignment = value;
            return this;
        }

        public Builder maxScaleBytes(int value) {
            maxScaleBytes = value;
            return this;
        }

        /** Replaces the default, 1. */
        public Builder lanes(int value) {
            lanes = value;
            return this;
        }

        public Builder channelBytes(long value) {
            channelBytes = value;
            return this;
        }

        public Builder kernelChannels(boolean value) {
            kernelChannels = value;
            return this;
        }

        /** Returns the spec, or throws {@link BadConfigException} for a value out of range. */
        public GroupSpec build() {
            return new GroupSpec(this);
        }
    }
}
