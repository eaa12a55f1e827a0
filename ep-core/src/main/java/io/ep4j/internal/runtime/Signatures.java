package io.ep4j.internal.runtime;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Layout;
import io.ep4j.ScaleFormat;

/**
 * Packs the options of a dispatch or combine into a signature, and unpacks them for messages. A signature is a number
 * of {@link #BITS} bits that travels in the signal of a call's announcement, so that ranks can see that their options
 * differ.
 */
public final class Signatures {
    /** The bits that a signal word has for a signature. */
    public static final int BITS = 23;

    // A dispatch's signature, from bit 0 up: layout (2 bits), row type (3), scale format (2), scale order (1),
    // alignment.
    private static final int TYPE_SHIFT = 2;
    private static final int SCALE_SHIFT = 5;
    private static final int COLUMN_MAJOR_SHIFT = 7;
    private static final int ALIGNMENT_SHIFT = 8;

    // A combine's signature.
    private static final int WEIGHTED = 1;
    private static final int GRADIENTS = 2;

    private Signatures() {}

    /**
     * Returns the signature of a dispatch that delivers rows of this type. Options that have no effect are left out.
     */
    public static int ofDispatch(DispatchOptions options, DataType type) {
        int alignment = options.layout() == Layout.EXPERT ? options.expertAlignment() : 1;
        int scales = options.scaleFormat().ordinal() << SCALE_SHIFT
                | (options.columnMajorScales() ? 1 << COLUMN_MAJOR_SHIFT : 0);
        return options.layout().ordinal()
                | type.ordinal() << TYPE_SHIFT
                | (type == DataType.FP8_E4M3 ? scales : 0)
                | (alignment - 1) << ALIGNMENT_SHIFT;
    }

    /** Unpacks the signature of a dispatch. */
    public static RowFormat rowFormat(int signature) {
        return new RowFormat(
                unpack(Layout.values(), signature, 0, TYPE_SHIFT),
                unpack(DataType.values(), signature, TYPE_SHIFT, SCALE_SHIFT),
                (signature >> ALIGNMENT_SHIFT) + 1,
                unpack(ScaleFormat.values(), signature, SCALE_SHIFT, COLUMN_MAJOR_SHIFT),
                (signature >> COLUMN_MAJOR_SHIFT & 1) != 0);
    }

    public static int ofCombine(boolean weighted, boolean carriesGradients) {
        return (weighted ? WEIGHTED : 0) | (carriesGradients ? GRADIENTS : 0);
    }

    static String describeCombine(long signature) {
        return ((signature & WEIGHTED) == 0 ? "a plain sum" : "a weighted sum")
                + ((signature & GRADIENTS) == 0 ? "" : " with weight gradients");
    }

    /** Clamps a value that is out of range. Only a peer's signature can have one, and that is only put in a message. */
    private static <E> E unpack(E[] values, int signature, int firstBit, int endBit) {
        return values[Math.min((signature & (1 << endBit) - 1) >> firstBit, values.length - 1)];
    }
}
