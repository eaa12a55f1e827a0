package io.ep4j.internal.group;

import io.ep4j.BadCallException;
import io.ep4j.DataType;
import io.ep4j.Tensor;
import io.ep4j.internal.layout.RedZones;
import io.ep4j.internal.lifetime.TrackedLifetime;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import java.util.Arrays;

/** Allocates the caller's tensors, which live until the group closes. Small ones share a slab. The group's lock guards it. */
final class TensorAllocator {
    /** A GPU's page: the least that it allocates. */
    private static final long SLAB_BYTES = 2 << 20;

    private static final long ALIGNMENT = 512;

    private final int rank;
    private final Device device;
    private final ResourceStack resources;
    private final TrackedLifetime lifetime = new TrackedLifetime();
    private long next;
    private long end;

    TensorAllocator(int rank, Device device, ResourceStack resources) {
        this.rank = rank;
        this.device = device;
        this.resources = resources;
    }

    TrackedLifetime lease() {
        return lifetime;
    }

    Tensor allocate(DataType type, long... shape) {
        long bytes = bytes(type, shape);
        if (bytes > SLAB_BYTES / 2) {
            return Tensor.ofAddress(take(bytes), device.id(), type, shape).withLifetime(lifetime);
        }
        long room = ((bytes + RedZones.BYTES) / ALIGNMENT + 1) * ALIGNMENT;
        if (room > end - next) {
            next = take(SLAB_BYTES);
            end = next + SLAB_BYTES;
        }
        RedZones.guard(device, next + bytes, next + room);
        next += room;
        return Tensor.ofAddress(next - room, device.id(), type, shape).withLifetime(lifetime);
    }

    private long take(long bytes) {
        return resources.own(device.allocate(bytes, Memory.Sharing.THREADS)).address();
    }

    private long bytes(DataType type, long[] shape) {
        double size = Arrays.stream(shape).asDoubleStream().reduce(type.bytes(), (a, b) -> a * Math.max(b, 1));
        if (shape.length == 0 || Arrays.stream(shape).anyMatch(length -> length < 0) || size > 0x1p60) {
            throw new BadCallException("rank " + rank + ": cannot allocate a tensor of shape " + Arrays.toString(shape)
                    + "; give at least one size, none below 0, and no more than memory can hold");
        }
        return Arrays.stream(shape).reduce(type.bytes(), (a, b) -> a * b);
    }
}
