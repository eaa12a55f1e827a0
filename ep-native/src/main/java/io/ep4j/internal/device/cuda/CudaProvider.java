package io.ep4j.internal.device.cuda;

import com.typesafe.config.Config;
import io.ep4j.SetupException;
import io.ep4j.internal.device.jni.CudaNative;
import io.ep4j.internal.natives.NativeLibraries;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Device;
import io.ep4j.spi.DeviceProvider;
import io.ep4j.topology.GpuSurvey;

/** Provides the {@code cuda} device. */
public final class CudaProvider implements DeviceProvider {
    /** Returns the oldest driver that can run kernels from a major CUDA version, which must be 12 or later. */
    public static int oldestDriver(int release) {
        return release == 12 ? 525 : 580;
    }

    @Override
    public String name() {
        return "cuda";
    }

    @Override
    public Availability probe() {
        int version;
        try {
            version = CudaNative.driverVersion();
        } catch (LinkageError e) {
            return NativeLibraries.failure(CudaNative.class, e);
        } catch (RuntimeException e) {
            String nvccFix = GpuContext.hasKernels() ? "" : ", and build ep4j with nvcc on the PATH";
            return Availability.no(
                    "the CUDA driver does not start: " + Format.messageOf(e),
                    "install NVIDIA's driver, give this process a GPU (CUDA_VISIBLE_DEVICES, or a container's --gpus)"
                            + nvccFix);
        }
        if (!GpuContext.hasKernels()) {
            return Availability.no(
                    "ep4j was built without nvcc, so it has no GPU kernels",
                    "put the nvcc of CUDA 12 or 13 on the PATH and build again");
        }
        int release = GpuContext.kernelsCudaMajor();
        if (version < 1000 * release) {
            return Availability.no(
                    "the driver supports CUDA " + GpuContext.versionText(version) + ", and ep4j was built with CUDA "
                            + release,
                    "install driver " + oldestDriver(release) + " or later"
                            + (release > 12 ? ", or build ep4j with the nvcc of an earlier CUDA, from 12 on" : ""));
        }
        return Availability.yes();
    }

    @Override
    public int count() {
        try {
            return CudaNative.deviceCount();
        } catch (RuntimeException | LinkageError noDriver) {
            return 0;
        }
    }

    @Override
    public GpuSurvey survey() {
        try {
            return CudaSurvey.read(CudaNative.survey());
        } catch (LinkageError noLibrary) {
            // probe() reports the reason.
            return GpuSurvey.NONE;
        }
    }

    @Override
    public Device open(int index, Config config) {
        if (index < 0 || index >= count()) {
            throw new SetupException("there is no GPU " + index + ": this process sees " + count()
                    + "; check device-index and CUDA_VISIBLE_DEVICES");
        }
        return new CudaDevice(GpuContext.of(index));
    }
}
