package io.ep4j.internal.device.cuda;

import io.ep4j.SetupException;
import io.ep4j.internal.device.jni.Cuda;
import io.ep4j.internal.device.memory.Handle;
import io.ep4j.internal.device.memory.Region;
import io.ep4j.internal.device.memory.RegionMemory;
import io.ep4j.internal.text.Words;
import io.ep4j.spi.Memory;

/** Makes and maps memory for one GPU's kernels. */
final class CudaAllocator {

    /** Host memory is pinned once, for every GPU. */
    private static final Object PINNED = new Object();

    private final Context context;
    private final long gpu;

    CudaAllocator(Context context) {
        this.context = context;
        gpu = context.gpu;
    }

    Memory onDevice(long bytes, Memory.Sharing sharing) {
        boolean exportable = sharing == Memory.Sharing.PROCESSES;
        long allocation;
        try {
            allocation = Cuda.createAllocation(gpu, wholePages(bytes), exportable);
        } catch (RuntimeException e) {
            throw new SetupException(
                    "GPU " + context.ordinal + " cannot allocate " + Words.bytes(bytes) + " with "
                            + Words.bytes(Cuda.freeBytes(gpu)) + " free (" + e.getMessage()
                            + "); lower maxTokens or maxReceivedRows",
                    e);
        }
        Memory memory = reach(map(allocation, bytes, exportable), bytes);
        try {
            Cuda.fill(gpu, memory.address(), 0, bytes, context.serviceStream);
            context.awaitService();
        } catch (RuntimeException e) {
            memory.close();
            throw e;
        }
        return memory;
    }

    Memory onHost(long bytes, Memory.Sharing sharing) {
        return reach(Region.onHost(bytes, sharing), bytes);
    }

    Memory attach(Handle handle) {
        Region region = handle.onHost()
                ? Region.onHost(handle)
                : handle.open(
                        descriptor -> map(Cuda.importAllocation(gpu, descriptor), handle.bytes(), false),
                        fabric -> map(Cuda.importFromFabric(gpu, fabric), handle.bytes(), false));
        return reach(region, handle.bytes());
    }

    /** Takes over an allocation and maps it. */
    private Region map(long allocation, long bytes, boolean exportable) {
        long size = wholePages(bytes);
        try {
            long address = Cuda.map(gpu, allocation, size);
            Runnable unmap = () -> Cuda.unmap(gpu, address, size);
            try {
                int descriptor = exportable ? Cuda.exportAllocation(gpu, allocation) : Region.NO_DESCRIPTOR;
                byte[] fabric = new byte[Handle.FABRIC_BYTES];
                boolean onFabric = exportable && Cuda.exportToFabric(gpu, allocation, fabric);
                Region region = new Region(false, address, size, descriptor, () -> {
                    unmap.run();
                    Cuda.releaseAllocation(gpu, allocation);
                });
                if (onFabric) {
                    region.offerOverFabric(fabric);
                }
                return region;
            } catch (RuntimeException e) {
                unmap.run();
                throw e;
            }
        } catch (RuntimeException e) {
            Cuda.releaseAllocation(gpu, allocation);
            throw e;
        }
    }

    /** Takes over a reference to a region, and lets this GPU's kernels load and store it. */
    private Memory reach(Region region, long bytes) {
        long address = region.address();
        try {
            if (region.isOnHost()) {
                region.prepare(PINNED, () -> Cuda.pin(gpu, address, region.bytes()), () -> Cuda.unpin(gpu, address));
                return new RegionMemory(region, Cuda.pinnedAddress(gpu, address), bytes);
            }
            region.prepare(context, () -> Cuda.grantAccess(gpu, address, region.bytes()), () -> {});
            return new RegionMemory(region, address, bytes);
        } catch (RuntimeException e) {
            region.release();
            String fix = region.isOnHost()
                    ? "free host memory, or lower maxTokens"
                    : "check that nvidia-smi topo -p2p r shows OK for the two GPUs, or set path = proxy";
            throw new SetupException(
                    "GPU " + context.ordinal + " cannot reach " + Words.bytes(bytes) + " of "
                            + (region.isOnHost() ? "host" : "GPU") + " memory (" + e.getMessage() + "); " + fix,
                    e);
        }
    }

    private long wholePages(long bytes) {
        return (Math.max(bytes, 1) + context.pageBytes - 1) / context.pageBytes * context.pageBytes;
    }
}
