package io.ep4j.internal.device.memory;

import io.ep4j.SetupException;
import io.ep4j.internal.device.jni.HostNative;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Memory;
import java.security.SecureRandom;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashSet;
import java.util.HexFormat;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * One mapping in this process, which the ranks in it share. It lasts until the last of them lets go, so no rank can pull
 * memory from under another's kernels, and closing needs no barrier.
 */
public final class SharedMapping {
    /** The descriptor of a region that other processes cannot map. */
    public static final int NO_DESCRIPTOR = -1;

    private static final Map<String, SharedMapping> EXPORTED = new ConcurrentHashMap<>();
    private static final SecureRandom RANDOM = new SecureRandom();

    private final boolean onHost;
    private final long address;
    private final long bytes;
    private final int descriptor;
    private final Deque<Runnable> undo = new ArrayDeque<>();
    private final Set<Object> preparedFor = new HashSet<>();
    private int references = 1;
    private String fabric = "";
    private @Nullable MemoryHandle memoryHandle;

    /** Takes over a mapping, which {@code unmap} undoes, and its descriptor. The caller holds the one reference. */
    public SharedMapping(boolean onHost, long address, long bytes, int descriptor, Runnable unmap) {
        this.onHost = onHost;
        this.address = address;
        this.bytes = bytes;
        this.descriptor = descriptor;
        undo.push(unmap);
        if (descriptor != NO_DESCRIPTOR) {
            undo.push(() -> HostNative.closeDescriptor(descriptor));
        }
    }

    /** Maps new host memory, and takes the RAM for all of it. */
    public static SharedMapping onHost(long bytes, Memory.Sharing sharing) {
        long size = Math.max(bytes, 1);
        int descriptor = NO_DESCRIPTOR;
        try {
            HostPages.requireFree(size, 0);
            descriptor = sharing == Memory.Sharing.PROCESSES ? HostNative.createMemfd(size) : NO_DESCRIPTOR;
            long address = HostNative.map(descriptor, size);
            try {
                HostPages.commit(descriptor, address, size);
            } catch (RuntimeException e) {
                HostNative.unmap(address, size);
                throw e;
            }
            return new SharedMapping(true, address, size, descriptor, () -> HostNative.unmap(address, size));
        } catch (RuntimeException e) {
            if (descriptor != NO_DESCRIPTOR) {
                HostNative.closeDescriptor(descriptor);
            }
            throw new SetupException(
                    "cannot allocate " + Format.bytes(bytes) + " of host memory (" + e.getMessage()
                            + "); free memory, raise the process's limits, or lower maxTokens or maxReceivedRows",
                    e);
        }
    }

    /** Returns a new reference to exported host memory. */
    public static SharedMapping onHost(MemoryHandle memoryHandle) {
        long size = Math.max(memoryHandle.bytes(), 1);
        return memoryHandle.open(descriptor -> {
            long address = HostNative.map(descriptor, size);
            return new SharedMapping(true, address, size, NO_DESCRIPTOR, () -> HostNative.unmap(address, size));
        });
    }

    static @Nullable SharedMapping findExported(String token) {
        SharedMapping sharedMapping = EXPORTED.get(token);
        return sharedMapping != null && sharedMapping.retain() ? sharedMapping : null;
    }

    public boolean isOnHost() {
        return onHost;
    }

    public long address() {
        return address;
    }

    /** Returns the size of the mapping, which may be more than was asked for. */
    public long bytes() {
        return bytes;
    }

    /** Runs a step, such as pinning, the first time that {@code user} asks; its reverse runs before the unmapping. */
    public synchronized void prepare(Object user, Runnable step, Runnable reverse) {
        if (!preparedFor.contains(user)) {
            step.run();
            preparedFor.add(user);
            undo.push(reverse);
        }
    }

    /** Lets other hosts of an NVLink fabric map it too. Call it before the first export. */
    public synchronized void setFabricHandle(byte[] fabricHandle) {
        fabric = HexFormat.of().formatHex(fabricHandle);
    }

    synchronized MemoryHandle export(long usedBytes) {
        if (memoryHandle == null) {
            byte[] random = new byte[16];
            RANDOM.nextBytes(random);
            String token = HexFormat.of().formatHex(random);
            String socket = descriptor == NO_DESCRIPTOR ? "" : HostNative.exportDescriptor(token, descriptor);
            EXPORTED.put(token, this);
            undo.push(() -> {
                EXPORTED.remove(token);
                HostNative.revokeDescriptor(token);
            });
            memoryHandle = new MemoryHandle(onHost, usedBytes, token, socket, fabric);
        }
        return memoryHandle;
    }

    private synchronized boolean retain() {
        if (references > 0) {
            references++;
        }
        return references > 0;
    }

    /** Gives up one reference. */
    public synchronized void release() {
        if (--references == 0) {
            undoAll();
        }
    }

    private void undoAll() {
        Runnable step = undo.poll();
        if (step != null) {
            try {
                step.run();
            } finally {
                undoAll();
            }
        }
    }
}
