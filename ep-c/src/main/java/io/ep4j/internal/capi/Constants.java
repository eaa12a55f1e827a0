package io.ep4j.internal.capi;

import io.ep4j.Cast;
import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.EpException.Code;
import io.ep4j.Layout;
import io.ep4j.Protocol;
import io.ep4j.Reduction;
import io.ep4j.ScaleFormat;
import io.ep4j.SumOrder;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * One of the enums of ep4j.h. Its values are listed here, so that they do not change with the order of a Java enum.
 *
 * @param example the name of the first constant, for messages
 * @param first the value of the first constant
 */
record Constants<E>(String example, int first, List<E> values) {
    static final int OK = 0;
    static final int ILLEGAL_STATE = 13;
    static final int CPU = -1;

    static final Constants<Code> CODES = new Constants<>(
            "EP4J_ERROR_OTHER",
            1,
            List.of(
                    Code.OTHER,
                    Code.BAD_CONFIG,
                    Code.SETUP_FAILED,
                    Code.GROUP_FAILED,
                    Code.BAD_ARGUMENT,
                    Code.TOO_MANY_TOKENS,
                    Code.BAD_EXPERT_ID,
                    Code.OVER_CAPACITY,
                    Code.OPTIONS_DIFFER,
                    Code.INVALID_HANDLE,
                    Code.HANDLES_DIFFER,
                    Code.TOO_FEW_OUTPUTS));

    static final Constants<DataType> TYPES = new Constants<>(
            "EP4J_BF16",
            1,
            List.of(
                    DataType.BF16,
                    DataType.FP16,
                    DataType.FP32,
                    DataType.FP8_E4M3,
                    DataType.INT32,
                    DataType.INT64,
                    DataType.UINT8));

    static final Constants<Layout> LAYOUTS =
            new Constants<>("EP4J_LAYOUT_TOKEN", 0, List.of(Layout.TOKEN, Layout.EXPERT, Layout.MASKED));

    static final Constants<Protocol> PROTOCOLS =
            new Constants<>("EP4J_PROTOCOL_AUTO", 0, List.of(Protocol.AUTO, Protocol.THROUGHPUT, Protocol.LOW_LATENCY));

    static final Constants<Cast> CASTS =
            new Constants<>("EP4J_CAST_NONE", 0, List.of(Cast.NONE, Cast.FP8, Cast.MXFP8, Cast.NVFP4));

    static final Constants<ScaleFormat> SCALE_FORMATS = new Constants<>(
            "EP4J_SCALES_FP32", 0, List.of(ScaleFormat.FP32, ScaleFormat.POWER_OF_TWO, ScaleFormat.PACKED_UE8M0));

    static final Constants<SumOrder> SUM_ORDERS =
            new Constants<>("EP4J_ORDER_FIRST_CHOICE", 0, List.of(SumOrder.FIRST_CHOICE, SumOrder.LAST_CHOICE));

    static final Constants<Reduction> REDUCTIONS =
            new Constants<>("EP4J_SUM", 0, List.of(Reduction.SUM, Reduction.MIN, Reduction.MAX));

    static int valueOf(DeviceId device) {
        return device.equals(DeviceId.CPU) ? CPU : device.index();
    }

    /** Returns the constant that has a value, or null if there is none. */
    @Nullable
    E find(int value) {
        return value >= first && value - first < values.size() ? values.get(value - first) : null;
    }

    int valueOf(E constant) {
        return first + values.indexOf(constant);
    }

    /** Returns the cause and the fix of an error about a value that no constant has. */
    String unknown(String name, int value) {
        return "the unknown value " + value + " for " + name + "; pass a constant of ep4j.h, such as " + example;
    }
}
