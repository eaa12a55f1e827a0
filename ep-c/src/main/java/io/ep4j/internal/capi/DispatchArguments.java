package io.ep4j.internal.capi;

import io.ep4j.Cast;
import io.ep4j.DeviceId;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertLayer;
import io.ep4j.Layout;
import io.ep4j.Protocol;
import io.ep4j.Routing;
import io.ep4j.RoutingHandle;
import io.ep4j.ScaleFormat;
import io.ep4j.Tensor;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** An {@code ep4j_dispatch_args}, which is the second argument of a call. */
final class DispatchArguments {
    final long stream;
    final Tensor tokens;
    final CallerLane lane;
    final DispatchOptions options;
    final boolean sendOnly;

    /** The handle that supplies the routing, or null if the routing is new. */
    final @Nullable RoutingHandle replay;

    private final @Nullable Tensor ids;
    private final @Nullable Tensor weights;
    private final @Nullable RoutingHandle keepIn;

    private DispatchArguments(Call call, boolean formatOnly) {
        CallerGroup group = call.group();
        Fields fields = call.struct(1, "args");
        stream = fields.int64();
        Tensor rows;
        Tensor scales;
        Tensor globalScale;
        if (formatOnly) {
            DeviceId device = group.group.device().id();
            rows = fields.optionalFormat("tokens", device);
            scales = fields.skipTensor().skipTensor().optionalFormat("scales", device);
            fields.skipTensor();
            ids = null;
            weights = null;
            globalScale = null;
        } else {
            rows = fields.optionalTensor("tokens");
            ids = fields.optionalTensor("ids");
            weights = fields.optionalTensor("weights");
            scales = fields.optionalTensor("scales");
            globalScale = fields.optionalTensor("global_scale");
        }
        rows = rows != null ? rows : fields.missing("tokens");
        tokens = scales == null ? rows : rows.withScales(scales);
        ExpertLayer layer = call.layer(fields.int64());
        long replayPointer = fields.int64();
        long keepInPointer = fields.int64();
        long reject = fields.int64();
        replay = formatOnly ? null : call.handle(replayPointer);
        keepIn = formatOnly ? null : call.handle(keepInPointer);
        lane = group.lane(fields.int32());
        options = readOptions(fields, layer, globalScale);
        sendOnly = fields.flag();
        if (!formatOnly) {
            if (replay == null && ids == null) {
                call.reject("neither ids nor a handle to replay; pass one of them");
            } else if (replay != null && (ids != null || weights != null || keepIn != null)) {
                call.reject("a handle to replay, which supplies the routing; leave out ids, weights and keep_in");
            }
            call.rejectForCaller(reject);
        }
    }

    /** Reads the arguments of a dispatch, and puts their lane on their stream. */
    static DispatchArguments read(Call call) {
        DispatchArguments arguments = new DispatchArguments(call, false);
        arguments.lane.lane.useStream(arguments.stream);
        return arguments;
    }

    /** Reads only what decides the format of the batch. The tokens then have no rows. */
    static DispatchArguments readFormat(Call call) {
        return new DispatchArguments(call, true);
    }

    /** Returns the new routing of a call that is not a replay. */
    Routing routing() {
        Tensor given = Objects.requireNonNullElse(ids, Call.NO_TENSOR);
        Routing routing = weights == null ? Routing.of(given) : new Routing(given, weights);
        return keepIn == null ? routing : routing.keptIn(keepIn);
    }

    /** Each {@code with} method copies the options, so this changes only what differs from the lane's last dispatch. */
    private DispatchOptions readOptions(Fields fields, @Nullable ExpertLayer layer, @Nullable Tensor globalScale) {
        Layout layout = fields.constant(Constants.LAYOUTS, "layout");
        Protocol protocol = fields.constant(Constants.PROTOCOLS, "protocol");
        int alignment = Math.max(1, fields.count("expert_alignment"));
        Cast cast = fields.constant(Constants.CASTS, "cast");
        ScaleFormat scaleFormat = fields.constant(Constants.SCALE_FORMATS, "scale_format");
        boolean columnMajor = fields.flag();
        int sms = fields.count("sms");

        DispatchOptions next = lane.options;
        next = next.layout() == layout ? next : next.withLayout(layout);
        next = next.protocol() == protocol ? next : next.withProtocol(protocol);
        next = next.expertAlignment() == alignment ? next : next.withExpertAlignment(alignment);
        next = next.cast() == cast ? next : next.withCast(cast);
        next = next.scaleFormat() == scaleFormat ? next : next.withScaleFormat(scaleFormat);
        next = next.columnMajorScales() == columnMajor ? next : next.withColumnMajorScales(columnMajor);
        next = next.sms() == sms ? next : next.withSms(sms);
        lane.options = next;
        next = layer == null ? next : next.withLayer(layer);
        return globalScale == null ? next : next.withGlobalScale(globalScale);
    }
}
