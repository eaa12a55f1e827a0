package io.ep4j.internal.device.jni;

import io.ep4j.internal.natives.NativeLibraries;
import org.bytedeco.javacpp.annotation.Name;
import org.bytedeco.javacpp.annotation.Namespace;
import org.bytedeco.javacpp.annotation.Platform;
import org.bytedeco.javacpp.annotation.StdString;

/** Host memory, descriptors and the CPU's kernels. {@code host/host.h} describes each function; failures are {@link RuntimeException}s. */
@Platform(include = "host/host.h")
@Namespace("ep::host")
public final class HostNative {
    static {
        NativeLibraries.load(HostNative.class);
    }

    private HostNative() {}

    @Name("create_file")
    public static native int createMemfd(long bytes);

    public static native long map(int fd, long bytes);

    public static native void commit(int fd, long address, long offset, long bytes);

    public static native void forbid(long address, long bytes);

    public static native void unmap(long address, long bytes);

    @Name("close_file")
    public static native void closeDescriptor(int fd);

    @Name("offer")
    public static native @StdString String exportDescriptor(@StdString String token, int fd);

    @Name("withdraw")
    public static native void revokeDescriptor(@StdString String token);

    @Name("fetch")
    public static native int fetchDescriptor(@StdString String socketName, @StdString String token);

    @Name("find_kernels")
    public static native long findKernels(@StdString String instructionSet);

    @Name("run")
    public static native void runKernel(long kernels, int kernel, long step);

    public static native void copy(
            long kernels, long to, long toPitch, long from, long fromPitch, long rowBytes, long rows);

    public static native void fill(long address, int value, long bytes);

    public static native void call(long function, long argument);

    @Name("flag_setter")
    public static native long flagSetter();

    @Name("nvtx_attach")
    static native void nvtxAttach(@StdString String library);

    @Name("nvtx_name")
    static native long nvtxName(@StdString String text);

    @Name("nvtx_push")
    static native void nvtxPush(long name, int rank);

    @Name("nvtx_pop")
    static native void nvtxPop();

    @Name("nvtx_mark")
    static native void nvtxMark(@StdString String text, int rank);
}
