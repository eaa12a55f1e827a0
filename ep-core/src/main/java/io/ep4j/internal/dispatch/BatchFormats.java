package io.ep4j.internal.dispatch;

import io.ep4j.Cast;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Tensor;
import io.ep4j.internal.lifetime.TrackedLifetime;
import io.ep4j.internal.runtime.QueueContext;
import io.ep4j.internal.runtime.Signatures;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** Works out the format of a dispatch's rows from its arguments, and keeps a lane's {@link BatchTensors} for each. */
final class BatchFormats {
    /** The elements that share a scale in MXFP8. */
    static final int MXFP8_BLOCK = 32;

    /** The elements that share a scale in NVFP4. */
    static final int NVFP4_BLOCK = 16;

    /** The lane's tables for dispatches without a layer. */
    final LayerTables groupTables;

    private final QueueContext queue;
    private final TrackedLifetime lifetime;

    /** The formats that have been dispatched, by layer number. A layer uses few formats, so a list is searched. */
    private final List<List<BatchTensors>> byLayer = new ArrayList<>();

    BatchFormats(QueueContext queue, LayerTables groupTables, TrackedLifetime lifetime) {
        this.queue = queue;
        this.groupTables = groupTables;
        this.lifetime = lifetime;
    }

    /** Returns the cast that a dispatch must do. Tokens that are FP8 already need no cast to FP8. */
    static Cast cast(Tensor tokens, DispatchOptions options) {
        return options.castToFp8() && tokens.type() == DataType.FP8_E4M3 ? Cast.NONE : options.cast();
    }

    static DataType rowType(Tensor tokens, DispatchOptions options) {
        return switch (options.cast()) {
            case NONE -> tokens.type();
            case FP8, MXFP8 -> DataType.FP8_E4M3;
            case NVFP4 -> DataType.UINT8;
        };
    }

    /** Returns the bytes of each received row's scales if they are UINT8, and otherwise 0. */
    static long opaqueScaleBytes(Tensor tokens, DispatchOptions options) {
        Tensor scales = tokens.scales();
        return switch (options.cast()) {
            case MXFP8 -> tokens.size(1) / MXFP8_BLOCK;
            case NVFP4 -> tokens.size(1) / NVFP4_BLOCK;
            case NONE, FP8 -> scales != null && scales.type() == DataType.UINT8 ? scales.size(1) : 0;
        };
    }

    /** Returns the tables of a dispatch's layer, or null if another rank or group made the layer. */
    @Nullable
    LayerTables layerOf(DispatchOptions options) {
        if (options.layer() == null) {
            return groupTables;
        }
        return options.layer() instanceof LayerTables.Owner owner
                        && owner.tables().belongsTo(queue.groupLayout())
                ? owner.tables()
                : null;
    }

    /** Returns the format of a valid dispatch. */
    BatchTensors of(Tensor tokens, DispatchOptions options) {
        int scaleBytes = (int) opaqueScaleBytes(tokens, options);
        int signature = Signatures.ofDispatch(options, rowType(tokens, options), scaleBytes > 0);
        int width = (int) tokens.size(1) / (options.cast() == Cast.NVFP4 ? 2 : 1);
        return find(signature, Objects.requireNonNull(layerOf(options)), width, scaleBytes);
    }

    /** Returns the format in which the rounds of an owned batch pass through the window. */
    BatchTensors inRounds(BatchTensors batch) {
        return find(Signatures.withoutPadding(batch.signature), batch.layer, batch.width, batch.opaqueScaleBytes);
    }

    /** Returns a format that the spec allows, for a call whose own arguments may be invalid. */
    BatchTensors fallback() {
        GroupSpec spec = queue.groupLayout().capacity.spec();
        DispatchOptions options =
                DispatchOptions.defaults().withLayout(spec.layouts().iterator().next());
        return find(
                Signatures.ofDispatch(options, spec.rowTypes().iterator().next(), false),
                groupTables,
                spec.hidden(),
                0);
    }

    private BatchTensors find(int signature, LayerTables layer, int width, int scaleBytes) {
        while (byLayer.size() <= layer.number) {
            byLayer.add(new ArrayList<>());
        }
        List<BatchTensors> formats = byLayer.get(layer.number);
        // An iterator would be allocated on every dispatch.
        for (int i = 0; i < formats.size(); i++) {
            BatchTensors known = formats.get(i);
            if (known.signature == signature && known.width == width && known.opaqueScaleBytes == scaleBytes) {
                return known;
            }
        }
        formats.add(new BatchTensors(signature, layer, width, scaleBytes, queue, lifetime));
        return formats.get(formats.size() - 1);
    }
}
