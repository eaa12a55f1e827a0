package io.ep4j.internal.device.cuda;

import io.ep4j.SetupException;
import io.ep4j.internal.device.jni.CudaNative;
import io.ep4j.internal.device.memory.MappedMemory;
import io.ep4j.internal.device.memory.MemoryHandle;
import io.ep4j.internal.device.memory.SharedMapping;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Memory;

/** Makes and maps memory for one GPU's kernels. */
final class CudaAllocator {

    /** Host memory is pinned once, for every GPU. */
    private static final Object PINNED = new Object();

    private final GpuContext gpuContext;
    private final long gpu;

    CudaAllocator(GpuContext gpuContext) {
        this.gpuContext = gpuContext;
        gpu = gpuContext.gpu;
    }

    Memory onDevice(long bytes, Memory.Sharing sharing) {
        boolean exportable = sharing == Memory.Sharing.PROCESSES;
        long allocation;
        try {
            allocation = CudaNative.createAllocation(gpu, roundUpToPages(bytes), exportable);
        } catch (RuntimeException e) {
            throw new SetupException(
                    "GPU " + gpuContext.ordinal + " cannot allocate " + Format.bytes(bytes) + " with "
                            + Format.bytes(CudaNative.freeBytes(gpu)) + " free (" + e.getMessage()
                            + "); lower maxTokens or maxReceivedRows",
                    e);
        }
        Memory memory = makeAccessible(map(allocation, bytes, exportable), bytes);
        try {
            CudaNative.fill(gpu, memory.address(), 0, bytes, gpuContext.serviceStream);
            gpuContext.awaitServiceStream();
        } catch (RuntimeException e) {
            memory.close();
            throw e;
        }
        return memory;
    }

    Memory onHost(long bytes, Memory.Sharing sharing) {
        return makeAccessible(SharedMapping.onHost(bytes, sharing), bytes);
    }

    Memory attach(MemoryHandle memoryHandle) {
        SharedMapping sharedMapping = memoryHandle.onHost()
                ? SharedMapping.onHost(memoryHandle)
                : memoryHandle.open(
                        descriptor -> map(CudaNative.importAllocation(gpu, descriptor), memoryHandle.bytes(), false),
                        fabric -> map(CudaNative.importFromFabric(gpu, fabric), memoryHandle.bytes(), false));
        return makeAccessible(sharedMapping, memoryHandle.bytes());
    }

    /** Takes over an allocation and maps it. */
    private SharedMapping map(long allocation, long bytes, boolean exportable) {
        long size = roundUpToPages(bytes);
        try {
            long address = CudaNative.map(gpu, allocation, size);
            Runnable unmap = () -> CudaNative.unmap(gpu, address, size);
            try {
                int descriptor =
                        exportable ? CudaNative.exportAllocation(gpu, allocation) : SharedMapping.NO_DESCRIPTOR;
                byte[] fabric = new byte[MemoryHandle.FABRIC_BYTES];
                boolean onFabric = exportable && CudaNative.exportToFabric(gpu, allocation, fabric);
                SharedMapping sharedMapping = new SharedMapping(false, address, size, descriptor, () -> {
                    unmap.run();
                    CudaNative.releaseAllocation(gpu, allocation);
                });
                if (onFabric) {
                    sharedMapping.setFabricHandle(fabric);
                }
                return sharedMapping;
            } catch (RuntimeException e) {
                unmap.run();
                throw e;
            }
        } catch (RuntimeException e) {
            CudaNative.releaseAllocation(gpu, allocation);
            throw e;
        }
    }

    /** Takes over a reference to a region, and lets this GPU's kernels load and store it. */
    private Memory makeAccessible(SharedMapping sharedMapping, long bytes) {
        long address = sharedMapping.address();
        try {
            if (sharedMapping.isOnHost()) {
                sharedMapping.prepare(
                        PINNED,
                        () -> CudaNative.pin(gpu, address, sharedMapping.bytes()),
                        () -> CudaNative.unpin(gpu, address));
                return new MappedMemory(sharedMapping, CudaNative.pinnedAddress(gpu, address), bytes);
            }
            sharedMapping.prepare(
                    gpuContext, () -> CudaNative.grantAccess(gpu, address, sharedMapping.bytes()), () -> {});
            return new MappedMemory(sharedMapping, address, bytes);
        } catch (RuntimeException e) {
            sharedMapping.release();
            String fix = sharedMapping.isOnHost()
                    ? "free host memory, or lower maxTokens"
                    : "check that nvidia-smi topo -p2p r shows OK for the two GPUs, or set path = proxy";
            throw new SetupException(
                    "GPU " + gpuContext.ordinal + " cannot reach " + Format.bytes(bytes) + " of "
                            + (sharedMapping.isOnHost() ? "host" : "GPU") + " memory (" + e.getMessage() + "); " + fix,
                    e);
        }
    }

    private long roundUpToPages(long bytes) {
        return (Math.max(bytes, 1) + gpuContext.pageBytes - 1) / gpuContext.pageBytes * gpuContext.pageBytes;
    }
}
