package io.ep4j.topology;

import io.ep4j.LibraryMade;

/**
 * A GPU, or a MIG slice of one. An unknown text is empty, and an unknown number is 0.
 *
 * @param uuid the GPU's UUID, which is the same in every process
 * @param ordinal the index by which this process opens the GPU, or -1 if the GPU is hidden from this process
 * @param busId the PCI address as sysfs writes it, such as {@code 0000:17:00.0}; the slices of a GPU share one
 * @param computeCapability ten times the major version plus the minor version, such as 90
 * @param fabric the NVLink domain that joins the GPU to GPUs of other hosts, or empty
 * @param nvlinkBytesPerSecond the nominal rate of the GPU's active NVLinks together, in each direction
 */
@LibraryMade
public record Gpu(
        String uuid,
        String name,
        int ordinal,
        String busId,
        int computeCapability,
        long memoryBytes,
        boolean migSlice,
        String fabric,
        long nvlinkBytesPerSecond) {}
