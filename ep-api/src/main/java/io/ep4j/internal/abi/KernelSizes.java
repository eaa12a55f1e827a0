package io.ep4j.internal.abi;

/** Sizes of what only kernels look inside, for Java to make room. The kernels assert them. */
public final class KernelSizes {
    public static final int STATE_BYTES = 128;
    public static final int CHOICE_BYTES = 16;
    public static final int ROW_LIST_ENTRY_BYTES = 8;

    /** A record starts with its token's number; its slots follow at this offset, then its scales. */
    public static final int RECORD_CHOICES_AT = 16;

    /** The most tokens, and the most slots, that one block routes at a time. */
    public static final int MAX_TILE_TOKENS = 128;

    public static final int MAX_TILE_CHOICES = 1024;
    public static final int MAX_TOP_K = 128;

    /** The signals before the chunks' own: the announcement, and the end of an island's rows. */
    public static final int FIXED_SIGNALS = 2;

    /** The channels that share one scale. */
    public static final int SCALE_BLOCK = 128;

    private KernelSizes() {}
}
