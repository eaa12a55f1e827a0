package io.ep4j.internal.contract.harness;

import io.ep4j.spi.Availability;
import io.ep4j.spi.DeviceProvider;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.ServiceLoader;
import java.util.concurrent.ConcurrentHashMap;

/** A device to test on: the GPU, or the CPU with one instruction set. */
public enum TestDevice {
    AVX512("cpu", "avx512", "avx512f", "avx512bw", "avx512vl", "avx512dq"),
    AVX2("cpu", "avx2", "avx2", "f16c", "fma"),
    PORTABLE("cpu", "portable"),
    CUDA("cuda", "auto");

    private static final Map<TestDevice, Availability> PROBED = new ConcurrentHashMap<>();

    private final String device;
    private final String kernels;
    private final List<String> cpuFlags;

    TestDevice(String device, String kernels, String... cpuFlags) {
        this.device = device;
        this.kernels = kernels;
        this.cpuFlags = List.of(cpuFlags);
    }

    public String device() {
        return device;
    }

    public String kernels() {
        return kernels;
    }

    public Availability availability() {
        return PROBED.computeIfAbsent(this, TestDevice::probe);
    }

    private Availability probe() {
        if (this == CUDA) {
            return ServiceLoader.load(DeviceProvider.class).stream()
                    .map(ServiceLoader.Provider::get)
                    .filter(provider -> provider.name().equals(device))
                    .findFirst()
                    .map(DeviceProvider::probe)
                    .orElse(Availability.no("no provider is named cuda", "add ep-native to the class path"));
        }
        try {
            // Ask Linux rather than ep4j, so that a bug in ep4j's detection cannot make tests skip.
            List<String> words =
                    List.of(Files.readString(Path.of("/proc/cpuinfo")).split("\\s+"));
            return words.containsAll(cpuFlags)
                    ? Availability.yes()
                    : Availability.no("this processor lacks some of " + cpuFlags, "run on one that has them");
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    @Override
    public String toString() {
        return this == CUDA ? device : device + "-" + kernels;
    }
}
