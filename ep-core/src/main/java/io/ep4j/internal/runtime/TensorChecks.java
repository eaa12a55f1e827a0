package io.ep4j.internal.runtime;

import io.ep4j.DeviceId;
import io.ep4j.Tensor;
import io.ep4j.internal.lifetime.TrackedLifetime;
import org.jspecify.annotations.Nullable;

/** The checks that every tensor argument needs, in any call. */
public final class TensorChecks {
    private TensorChecks() {}

    /** Returns why a rank on this device cannot use a tensor, or null if it can. */
    public static @Nullable String onDevice(String call, String name, Tensor tensor, DeviceId device) {
        if (TrackedLifetime.isEnding(tensor)) {
            return call + " got " + name + " whose group is closed; keep that group open, or pass other memory";
        }
        if (!tensor.device().equals(device)) {
            return call + " got " + name + " on device " + tensor.device() + " but the rank runs on " + device
                    + "; move the tensor there";
        }
        return null;
    }
}
