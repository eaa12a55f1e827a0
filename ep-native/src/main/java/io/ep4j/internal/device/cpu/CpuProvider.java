package io.ep4j.internal.device.cpu;

import com.typesafe.config.Config;
import io.ep4j.DeviceId;
import io.ep4j.SetupException;
import io.ep4j.internal.device.jni.HostNative;
import io.ep4j.internal.natives.NativeLibraries;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Device;
import io.ep4j.spi.DeviceProvider;
import java.util.List;
import java.util.stream.Stream;

/** Provides the {@code cpu} device. */
public final class CpuProvider implements DeviceProvider {
    /** Returns the instruction sets that ep4j has kernels for and that this processor supports, fastest first. */
    public static List<String> instructionSets() {
        return Stream.of("avx512", "avx2", "portable")
                .filter(set -> HostNative.findKernels(set) != 0)
                .toList();
    }

    @Override
    public String name() {
        return DeviceId.CPU.kind();
    }

    @Override
    public Availability probe() {
        try {
            instructionSets();
            return Availability.yes();
        } catch (LinkageError e) {
            return NativeLibraries.failure(HostNative.class, e);
        }
    }

    @Override
    public int count() {
        return 1;
    }

    @Override
    public Device open(int index, Config config) {
        List<String> available = instructionSets();
        String wanted = config.getString("cpu.kernels");
        if (!wanted.equals("auto") && !available.contains(wanted)) {
            throw new SetupException(
                    "cpu.kernels is " + wanted + ", which this processor lacks; use one of " + available);
        }
        return new CpuDevice(wanted.equals("auto") ? available.get(0) : wanted);
    }
}
