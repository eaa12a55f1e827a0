/** The {@code cpu} and {@code cuda} devices. */
module io.ep4j.devices {
    requires io.ep4j;
    requires io.ep4j.core;
    requires org.bytedeco.javacpp;
    requires org.slf4j;

    provides io.ep4j.internal.monitor.NvtxRanges.Profiler with
            io.ep4j.internal.device.jni.NvtxProfiler;
    provides io.ep4j.internal.interop.HostAccess with
            io.ep4j.internal.device.memory.NativeHostAccess;
    provides io.ep4j.internal.layout.RedZones.Guard with
            io.ep4j.internal.device.memory.SanitizerGuard;
    provides io.ep4j.spi.DeviceProvider with
            io.ep4j.internal.device.cuda.CudaProvider,
            io.ep4j.internal.device.cpu.CpuProvider;
}
