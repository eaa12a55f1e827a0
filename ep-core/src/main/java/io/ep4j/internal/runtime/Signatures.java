package io.ep4j.internal.runtime;

import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Layout;
import io.ep4j.ScaleFormat;
import io.ep4j.SumOrder;

/**
 * Packs the options of a dispatch or combine into a signature, and unpacks them for messages. A signature is a number
 * of {@link #BITS} bits that travels in the signal of a call's announcement, so that ranks can see that their options
 * differ.
 */
public final class Signatures {
    /** The bits that a signal word has for a signature. */
    public static final int BITS = 23;

    /** Marks a dispatch with a layer, or with UINT8 rows or scales. The announcement's header has the exact shape. */
    public static final int SHAPED = 1 << 20;

    /** Marks a dispatch that takes its routing from a handle. The announcement's header says which dispatch filled it. */
    public static final int REPLAY = 1 << 21;

    /** Marks an owned dispatch for which the host does not wait. */
    public static final int FIXED_SIZE = 1 << 22;

    // A dispatch's signature, from bit 0 up: layout (2 bits), row type (3), scale format (2), scale order (1),
    // alignment (12), and the three marks above.
    private static final int TYPE_SHIFT = 2;
    private static final int SCALE_SHIFT = 5;
    private static final int COLUMN_MAJOR_SHIFT = 7;
    private static final int ALIGNMENT_SHIFT = 8;

    // A combine's signature.
    private static final int WEIGHTED = 1;
    private static final int GRADIENTS = 2;
    private static final int BRINGS_WEIGHTS = 4;
    private static final int BY_LAST_CHOICE = 8;
    private static final int SUMS_GRADIENTS = 16;

    private Signatures() {}

    /**
     * Returns the signature of a dispatch that delivers rows of this type. Options that have no effect are left out.
     */
    public static int ofDispatch(DispatchOptions options, DataType type, boolean opaqueScales) {
        int alignment = options.layout() == Layout.EXPERT ? options.expertAlignment() : 1;
        int scales = options.scaleFormat().ordinal() << SCALE_SHIFT
                | (options.columnMajorScales() ? 1 << COLUMN_MAJOR_SHIFT : 0);
        return options.layout().ordinal()
                | type.ordinal() << TYPE_SHIFT
                | (type == DataType.FP8_E4M3 && !opaqueScales ? scales : 0)
                | (opaqueScales || type == DataType.UINT8 || options.layer() != null ? SHAPED : 0)
                | (alignment - 1) << ALIGNMENT_SHIFT;
    }

    /** Unpacks the signature of a dispatch. */
    public static RowFormat rowFormat(int signature) {
        return new RowFormat(
                unpack(Layout.values(), signature, 0, TYPE_SHIFT),
                unpack(DataType.values(), signature, TYPE_SHIFT, SCALE_SHIFT),
                ((signature & SHAPED - 1) >> ALIGNMENT_SHIFT) + 1,
                unpack(ScaleFormat.values(), signature, SCALE_SHIFT, COLUMN_MAJOR_SHIFT),
                (signature >> COLUMN_MAJOR_SHIFT & 1) != 0);
    }

    /** Returns a dispatch's signature with an alignment of 1 and row-major scales. */
    public static int withoutPadding(int signature) {
        return signature & ~(SHAPED - (1 << COLUMN_MAJOR_SHIFT));
    }

    static String describeDispatch(int signature) {
        return rowFormat(signature)
                + ((signature & SHAPED) == 0 ? "" : ", with a layer or UINT8 data")
                + ((signature & REPLAY) == 0 ? "" : ", routed by a handle")
                + ((signature & FIXED_SIZE) == 0 ? "" : ", without a host wait");
    }

    public static int ofCombine(boolean weighted, CombineOptions options) {
        return (weighted ? WEIGHTED : 0)
                | (options.weightGradients() != null ? GRADIENTS : 0)
                | (options.weights() != null ? BRINGS_WEIGHTS : 0)
                | (options.sumOrder() == SumOrder.LAST_CHOICE ? BY_LAST_CHOICE : 0)
                | (options.weightGradients() != null && options.summedWeightGradients() ? SUMS_GRADIENTS : 0);
    }

    static String describeCombine(long signature) {
        return ((signature & WEIGHTED) == 0 ? "a plain sum" : "a weighted sum")
                + ((signature & BRINGS_WEIGHTS) == 0 ? "" : " by the combine's own weights")
                + ((signature & GRADIENTS) == 0 ? "" : " with weight gradients")
                + ((signature & SUMS_GRADIENTS) == 0 ? "" : " summed over the ranks")
                + ((signature & BY_LAST_CHOICE) == 0 ? "" : " in the order LAST_CHOICE");
    }

    /** Clamps a value that is out of range. Only a peer's signature can have one, and that is only put in a message. */
    private static <E> E unpack(E[] values, int signature, int firstBit, int endBit) {
        return values[Math.min((signature & (1 << endBit) - 1) >> firstBit, values.length - 1)];
    }
}
