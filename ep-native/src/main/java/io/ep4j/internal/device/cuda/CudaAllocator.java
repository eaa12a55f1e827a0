package io.ep4j.internal.device.cuda;

import io.ep4j.SetupException;
import io.ep4j.internal.device.jni.CudaNative;
import io.ep4j.internal.device.memory.MappedMemory;
import io.ep4j.internal.device.memory.MemoryHandle;
import io.ep4j.internal.device.memory.SharedMapping;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Memory;

/** Allocates and maps memory for one GPU's kernels. */
final class CudaAllocator {

    /** The key under which host memory is pinned. One pinning serves every GPU. */
    private static final Object PINNED = new Object();

    private final GpuContext context;
    private final long gpu;

    CudaAllocator(GpuContext context) {
        this.context = context;
        gpu = context.gpu;
    }

    Memory onDevice(long bytes, Memory.Sharing sharing) {
        boolean exportable = sharing == Memory.Sharing.PROCESSES;
        long allocation;
        try {
            allocation = CudaNative.createAllocation(gpu, roundUpToPages(bytes), exportable);
        } catch (RuntimeException e) {
            throw new SetupException(
                    "GPU " + context.ordinal + " cannot allocate " + Format.bytes(bytes) + " with "
                            + Format.bytes(CudaNative.freeBytes(gpu)) + " free (" + e.getMessage()
                            + "); lower maxTokens or maxReceivedRows",
                    e);
        }
        Memory memory = makeAccessible(map(allocation, bytes, exportable), bytes);
        try {
            CudaNative.fill(gpu, memory.address(), 0, bytes, context.serviceStream);
            context.awaitServiceStream();
        } catch (RuntimeException e) {
            memory.close();
            throw e;
        }
        return memory;
    }

    Memory onHost(long bytes, Memory.Sharing sharing) {
        return makeAccessible(SharedMapping.onHost(bytes, sharing), bytes);
    }

    Memory attach(MemoryHandle handle) {
        SharedMapping mapping = handle.onHost()
                ? SharedMapping.onHost(handle)
                : handle.open(
                        descriptor -> map(CudaNative.importAllocation(gpu, descriptor), handle.bytes(), false),
                        fabric -> map(CudaNative.importFromFabric(gpu, fabric), handle.bytes(), false));
        return makeAccessible(mapping, handle.bytes());
    }

    /** Maps an allocation. The mapping takes ownership of the allocation, which is released if this fails. */
    private SharedMapping map(long allocation, long bytes, boolean exportable) {
        long size = roundUpToPages(bytes);
        return SharedMapping.create(false, size, mapping -> {
            mapping.onRelease(() -> CudaNative.releaseAllocation(gpu, allocation));
            mapping.setAddress(CudaNative.map(gpu, allocation, size));
            mapping.onRelease(() -> CudaNative.unmap(gpu, mapping.address(), size));
            if (exportable) {
                mapping.ownDescriptor(CudaNative.exportAllocation(gpu, allocation));
                byte[] fabric = new byte[MemoryHandle.FABRIC_BYTES];
                if (CudaNative.exportToFabric(gpu, allocation, fabric)) {
                    mapping.setFabricHandle(fabric);
                }
            }
        });
    }

    /**
     * Lets this GPU's kernels load from and store to a mapping. It takes over the caller's reference, also if it fails.
     */
    private Memory makeAccessible(SharedMapping mapping, long bytes) {
        long address = mapping.address();
        try {
            if (mapping.isOnHost()) {
                mapping.prepare(
                        PINNED,
                        () -> CudaNative.pin(gpu, address, mapping.bytes()),
                        () -> CudaNative.unpin(gpu, address));
                return new MappedMemory(mapping, CudaNative.pinnedAddress(gpu, address), bytes);
            }
            mapping.prepare(context, () -> CudaNative.grantAccess(gpu, address, mapping.bytes()), () -> {});
            return new MappedMemory(mapping, bytes);
        } catch (RuntimeException e) {
            mapping.release();
            String fix = mapping.isOnHost()
                    ? "free host memory, or lower maxTokens"
                    : "check that nvidia-smi topo -p2p r shows OK for the two GPUs, or set path = proxy";
            throw new SetupException(
                    "GPU " + context.ordinal + " cannot access " + Format.bytes(bytes) + " of "
                            + (mapping.isOnHost() ? "host" : "GPU") + " memory (" + e.getMessage() + "); " + fix,
                    e);
        }
    }

    private long roundUpToPages(long bytes) {
        return (Math.max(bytes, 1) + context.pageBytes - 1) / context.pageBytes * context.pageBytes;
    }
}
