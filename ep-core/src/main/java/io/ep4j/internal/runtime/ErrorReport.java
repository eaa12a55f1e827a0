package io.ep4j.internal.runtime;

import io.ep4j.GroupSpec;
import io.ep4j.internal.abi.CallKind;
import io.ep4j.internal.abi.ErrorCode;
import io.ep4j.internal.abi.ErrorField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.dispatch.TensorArguments;
import io.ep4j.internal.text.Format;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** What a kernel found, and its wording. {@link ErrorCode} says what the values mean. */
record ErrorReport(ErrorCode cause, long rank, long call, long first, long second, long third, String text) {
    static ErrorReport read(ByteBuffer bytes, int start) {
        Struct<ErrorField> fields = new Struct<>(bytes, start);
        byte[] text = new byte[ErrorField.TEXT_BYTES];
        bytes.get(start + Struct.sizeOf(ErrorField.class), text);
        // Kernels write the low half of the cause's slot alone.
        int cause = (int) fields.get(ErrorField.CODE);
        return new ErrorReport(
                cause >= 0 && cause < ErrorCode.values().length ? ErrorCode.values()[cause] : ErrorCode.CORRUPT,
                fields.get(ErrorField.RANK),
                fields.get(ErrorField.CALL_NUMBER),
                fields.get(ErrorField.FIRST),
                fields.get(ErrorField.SECOND),
                fields.get(ErrorField.THIRD),
                new String(text, StandardCharsets.US_ASCII).split("\0", 2)[0]);
    }

    /** Words a refused call. It depends on the report and the spec alone, so it is the same on every rank. */
    String asRefusal(GroupSpec spec) {
        String reason = switch (cause) {
            case BAD_ARGUMENT -> text;
            case BAD_EXPERT_ID ->
                "token " + first + ", slot " + second + " has expert id " + third
                        + (third >= 0 && third < spec.experts()
                                ? ", which was lost with its rank; set a placement that has it, or skip the slot with -1"
                                : "; ids run from 0 to " + (spec.experts() - 1) + ", and -1 skips a slot");
            case INVALID_HANDLE ->
                "dispatch got a handle whose own dispatch was refused; fill it again, with Routing.keptIn";
            case OVER_CAPACITY ->
                "the batch would bring it " + first + " rows but its capacity is " + second
                        + "; raise the spec's maxReceivedRows, or split the batch";
            case OPTIONS_DIFFER ->
                third == CallKind.COLLECTIVE.ordinal()
                        ? "its collective differs from rank 0's in kind, type, counts or place in the window; make the same call on every rank"
                        : "it asked for " + options(first) + " but rank 0 for " + options(second)
                                + "; pass the same options and type on every rank";
            case TOO_FEW_OUTPUTS ->
                "combine got outputs of " + Format.count(first, "row") + " but the batch has " + second
                        + "; pass one for each received row";
            default -> "it refused the call with a malformed report; run the same ep4j on every rank";
        };
        return "rank " + rank + ": " + reason;
    }

    private String options(long signature) {
        if (third == CallKind.THROUGHPUT_COMBINE.ordinal() || third == CallKind.LOW_LATENCY_COMBINE.ordinal()) {
            return ((signature & TensorArguments.WEIGHTED) == 0 ? "a plain sum" : "a weighted sum")
                    + ((signature & TensorArguments.GRADIENTS) == 0 ? "" : " with weight gradients");
        }
        return RowFormat.of((int) signature).toString();
    }
}
