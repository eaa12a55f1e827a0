package io.ep4j.internal.capi;

import io.ep4j.BatchBuffers;
import io.ep4j.CountedDispatch;
import io.ep4j.Dispatched;
import io.ep4j.EpException;
import io.ep4j.Pending;
import io.ep4j.RoutingHandle;
import io.ep4j.Tensor;
import java.util.function.BiFunction;
import org.jspecify.annotations.Nullable;

/** The functions of ep4j.h's section on dispatch. */
final class DispatchFunctions {
    private DispatchFunctions() {}

    static void getBatch(Call call) {
        DispatchArguments args = DispatchArguments.readFormat(call);
        Fields batch = call.struct(2, "batch");
        call.requireValid();
        args.lane.lane.tensorsFor(args.tokens, args.options).forEach(batch::putTensor);
    }

    static void dispatch(Call call) {
        DispatchArguments args = DispatchArguments.read(call);
        CallerLane lane = args.lane;
        call.makeOn(lane.lane, () -> {
            if (args.sendOnly) {
                lane.sentDispatch = args.replay == null
                        ? lane.lane.sendDispatch(args.tokens, args.routing(), args.options)
                        : lane.lane.sendDispatch(args.tokens, args.replay, args.options);
            } else {
                lane.batch = args.replay == null
                        ? lane.lane.dispatch(args.tokens, args.routing(), args.options)
                        : lane.lane.dispatch(args.tokens, args.replay, args.options);
            }
        });
    }

    static void receive(Call call) {
        CallerLane lane = call.group().lane(call.int32(1), call.int64(2));
        Pending<Dispatched> dispatch = lane.sentDispatch;
        Runnable combine = lane.sentCombine;
        if (dispatch == null && combine == null) {
            throw lane.misuse(call, "nothing to receive; call it once after a dispatch or combine with send_only");
        }
        lane.sentDispatch = null;
        lane.sentCombine = null;
        if (dispatch != null) {
            lane.batch = dispatch.receive();
        } else if (combine != null) {
            combine.run();
        }
    }

    static void rowCount(Call call) {
        CallerLane lane = call.group().lane(call.int32(1));
        Fields rows = call.target(2, "rows");
        call.requireValid();
        rows.putInt64(lane.requireBatch(call).rowCount());
    }

    static void closeBatch(Call call) {
        CallerLane lane = call.group().lane(call.int32(1));
        if (lane.batch != null) {
            lane.batch.close();
            lane.batch = null;
        }
    }

    static void beginDispatch(Call call) {
        DispatchArguments args = readOwned(call);
        Fields counts = call.struct(2, "counts");
        if (args.replay != null) {
            call.reject("a handle to replay, whose counts are known already; use ep4j_dispatch_into");
        }
        call.makeOn(args.lane.lane, () -> {
            CountedDispatch counted = args.lane.lane.beginDispatch(args.tokens, args.routing(), args.options);
            args.lane.counted = counted;
            counts.putInt64(counted.rowCount())
                    .putInt64(counted.handleBytes())
                    .putInt64(call.returned(counted.expertCounts()));
        });
    }

    static void receiveInto(Call call) {
        CallerGroup group = call.group();
        CallerLane lane = group.lane(call.int32(1), call.int64(2));
        CountedDispatch counted = lane.counted;
        if (counted == null) {
            throw lane.misuse(call, "no counted batch; call it once after an ep4j_begin_dispatch that has succeeded");
        }
        BatchBuffers buffers = readBuffers(call, 3);
        Fields handle = call.target(4, "handle");
        try {
            call.makeOn(lane.lane, () -> handle.putInt64(group.add(counted.receive(buffers))));
        } catch (EpException e) {
            lane.counted = null;
            throw e;
        }
        // After any other exception nothing has been sent, and the batch can still be received.
        lane.counted = null;
    }

    static void dispatchInto(Call call) {
        DispatchArguments args = readOwned(call);
        BatchBuffers buffers = readBuffers(call, 2);
        RoutingHandle replay = args.replay;
        if (replay != null) {
            call.makeOn(args.lane.lane, () -> args.lane.lane.dispatchInto(args.tokens, replay, args.options, buffers));
            return;
        }
        Fields handle = call.target(3, "handle");
        call.makeOn(args.lane.lane, () -> {
            RoutingHandle made = args.lane.lane.dispatchInto(args.tokens, args.routing(), args.options, buffers);
            handle.putInt64(call.group().add(made));
        });
    }

    static void handleIn(Call call) {
        CallerGroup group = call.group();
        Tensor memory = call.tensor(1, "memory");
        Fields handle = call.target(2, "handle");
        call.requireValid();
        handle.putInt64(group.add(group.group.handleIn(memory)));
    }

    static void freeHandle(Call call) {
        CallerGroup group = call.group();
        RoutingHandle handle = call.handle(call.int64(1));
        call.requireValid();
        if (handle != null) {
            group.remove(call.int64(1));
            handle.close();
        }
    }

    private static DispatchArguments readOwned(Call call) {
        DispatchArguments args = DispatchArguments.read(call);
        if (args.sendOnly) {
            call.reject("send_only, which only a borrowed batch has; leave it zero, or use ep4j_dispatch");
        }
        return args;
    }

    private static BatchBuffers readBuffers(Call call, int index) {
        Fields fields = call.struct(index, "buffers");
        Tensor rows = fields.optionalTensor("rows");
        if (rows == null) {
            call.reject("no buffer for the rows, as when a rank runs out of memory; free memory, or send fewer tokens");
        }
        BatchBuffers buffers = BatchBuffers.of(rows == null ? Call.NO_TENSOR : rows);
        buffers = with(buffers, BatchBuffers::withScales, fields.optionalTensor("scales"));
        buffers = with(buffers, BatchBuffers::withExpertIds, fields.optionalTensor("expert_ids"));
        buffers = with(buffers, BatchBuffers::withWeights, fields.optionalTensor("weights"));
        buffers = with(buffers, BatchBuffers::withSourceRanks, fields.optionalTensor("source_ranks"));
        buffers = with(buffers, BatchBuffers::withSourceTokens, fields.optionalTensor("source_tokens"));
        buffers = with(buffers, BatchBuffers::withExpertCounts, fields.optionalTensor("expert_counts"));
        buffers = with(buffers, BatchBuffers::withExpertEnds, fields.optionalTensor("expert_ends"));
        buffers = with(buffers, BatchBuffers::withRowCount, fields.optionalTensor("row_count"));
        buffers = with(buffers, BatchBuffers::withSourceChoices, fields.optionalTensor("source_choices"));
        buffers = with(buffers, BatchBuffers::withSourceCounts, fields.optionalTensor("source_counts"));
        buffers = with(buffers, BatchBuffers::withHandleMemory, fields.optionalTensor("handle_memory"));
        return fields.flag() ? buffers.withGlobalIds(true) : buffers;
    }

    private static BatchBuffers with(
            BatchBuffers buffers, BiFunction<BatchBuffers, Tensor, BatchBuffers> setter, @Nullable Tensor tensor) {
        return tensor == null ? buffers : setter.apply(buffers, tensor);
    }
}
