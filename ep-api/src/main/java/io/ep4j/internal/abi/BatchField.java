package io.ep4j.internal.abi;

/**
 * The part of the kernel arguments that describes a batch: the format of its rows, and where its routing is. Each
 * dispatch writes all of it, and the batch's combine reads it.
 */
public enum BatchField implements Field {
    LAYOUT("Layout"),
    /** Each expert's first row is a multiple of this. */
    ALIGNMENT("int32_t"),
    /** The most rows that a rank may receive, without padding. */
    CAPACITY("int32_t"),
    /** The most rows that a rank may receive, with padding. */
    PADDED_CAPACITY("int32_t"),
    /** The type of the received rows. */
    ROW_TYPE("DataType"),
    ROW_BYTES("int32_t"),
    /** The bytes from one received row to the next. */
    ROW_PITCH("int64_t"),
    /** The 32-bit words of scales for each row; 0 unless the rows are FP8. */
    SCALE_WORDS("int32_t"),
    SCALE_FORMAT("ScaleFormat"),
    /** The rows of a slab. Layout masked has a slab for each expert, and the other layouts have a single slab. */
    SLAB_ROWS("int32_t"),
    /** The bytes from one slab's scales to the next slab's. */
    SCALE_SLAB_PITCH("int64_t"),
    /** The bytes from one row's scales to the next row's. */
    SCALE_ROW_PITCH("int64_t"),
    /** The bytes from one word of a row's scales to the next word. */
    SCALE_WORD_PITCH("int64_t"),
    /** The offset of the row within a record. */
    RECORD_ROW_AT("int32_t"),
    RECORD_BYTES("int64_t"),
    /** This rank's top-k choices, {@code [tokens][topK]}. Their positions count from the start of the token's tile. */
    CHOICES("struct Choice*"),
    /** For each choice that makes a record, the record's index among those of its tile and out link. */
    RECORD_INDEXES("int32_t*"),
    /** {@code [tiles + 1][buckets]}: how many of this rank's tokens precede each tile in each bucket. */
    TILE_OFFSETS("int32_t*"),
    /** Whether the dispatch that wrote the three tables above was accepted. */
    ROUTING_VALID("int32_t*");

    private final String nativeType;

    BatchField(String nativeType) {
        this.nativeType = nativeType;
    }

    @Override
    public String nativeType() {
        return nativeType;
    }
}
