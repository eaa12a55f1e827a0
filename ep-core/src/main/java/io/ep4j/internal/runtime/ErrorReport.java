package io.ep4j.internal.runtime;

import io.ep4j.GroupSpec;
import io.ep4j.internal.abi.CallKind;
import io.ep4j.internal.abi.ErrorCode;
import io.ep4j.internal.abi.ErrorField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.text.Format;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** A host copy of a kernel's error report. The {@link ErrorCode} says what the three values mean. */
record ErrorReport(ErrorCode code, long rank, long callNumber, long first, long second, long third, String text) {
    static ErrorReport read(ByteBuffer bytes, int start) {
        Struct<ErrorField> fields = new Struct<>(bytes, start);
        byte[] text = new byte[ErrorField.TEXT_BYTES];
        bytes.get(start + Struct.sizeOf(ErrorField.class), text);
        // Kernels write only the low half of the code's eight bytes.
        int code = (int) fields.get(ErrorField.CODE);
        return new ErrorReport(
                code >= 0 && code < ErrorCode.values().length ? ErrorCode.values()[code] : ErrorCode.CORRUPT,
                fields.get(ErrorField.RANK),
                fields.get(ErrorField.CALL_NUMBER),
                fields.get(ErrorField.FIRST),
                fields.get(ErrorField.SECOND),
                fields.get(ErrorField.THIRD),
                new String(text, StandardCharsets.US_ASCII).split("\0", 2)[0]);
    }

    /**
     * Returns the message of a rejected call. It depends on the report and the spec alone, so it is the same on every
     * rank.
     */
    String rejectionMessage(GroupSpec spec) {
        String reason = switch (code) {
            case BAD_ARGUMENT -> text;
            case BAD_EXPERT_ID ->
                "token " + first + ", top-k position " + second + " has expert id " + third
                        + (third >= 0 && third < spec.experts()
                                ? ", which was lost with its rank; set a placement that has it, or pass -1 to skip the choice"
                                : "; ids run from 0 to " + (spec.experts() - 1) + ", and -1 skips a choice");
            case INVALID_HANDLE ->
                "dispatch got a handle whose own dispatch was rejected; fill the handle again, with Routing.keptIn";
            case OVER_CAPACITY ->
                "the batch would bring this rank " + first + " rows but its capacity is " + second
                        + "; raise the spec's maxReceivedRows, or split the batch";
            case OPTIONS_DIFFER ->
                third == CallKind.COLLECTIVE.ordinal()
                        ? "this rank's collective differs from rank 0's in kind, type, counts or offset in the channel window; make the same call on every rank"
                        : "this rank asked for " + options(first) + " but rank 0 asked for " + options(second)
                                + "; pass the same options and type on every rank";
            case TOO_FEW_OUTPUTS ->
                "combine got outputs of " + Format.count(first, "row") + " but the batch has " + second
                        + "; pass an output row for each received row";
            default -> "this rank rejected the call with a malformed error report; run the same ep4j on every rank";
        };
        return "rank " + rank + ": " + reason;
    }

    private String options(long signature) {
        if (third == CallKind.THROUGHPUT_COMBINE.ordinal() || third == CallKind.LOW_LATENCY_COMBINE.ordinal()) {
            return Signatures.describeCombine(signature);
        }
        return Signatures.rowFormat((int) signature).toString();
    }
}
