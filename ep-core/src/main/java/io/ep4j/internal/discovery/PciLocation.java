package io.ep4j.internal.discovery;

import io.ep4j.internal.cluster.PciDistance;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/**
 * Where a device is in the PCIe tree.
 *
 * @param chain the host bridge, each bridge below it, and the device itself; empty if the device is not on PCIe
 * @param numaNode the device's NUMA node, or -1 if it is unknown
 */
record PciLocation(List<String> chain, int numaNode) {
    /** Reads the location from a device's folder in sysfs, or from a link to that folder. */
    static PciLocation of(Path device) {
        List<String> chain = new ArrayList<>();
        try {
            for (Path part : device.toRealPath()) {
                if (part.toString().matches("pci\\p{XDigit}+:\\p{XDigit}+|\\p{XDigit}+(:\\p{XDigit}{2}){2}\\.\\d")) {
                    chain.add(part.toString());
                }
            }
        } catch (IOException e) {
            return new PciLocation(List.of(), -1);
        }
        return new PciLocation(chain, (int) Sysfs.number(device.resolve("numa_node"), -1));
    }

    PciDistance distanceTo(PciLocation other) {
        if (chain.isEmpty() || other.chain.isEmpty()) {
            return PciDistance.UNKNOWN;
        }
        int shared = 0;
        while (shared < Math.min(chain.size(), other.chain.size())
                && chain.get(shared).equals(other.chain.get(shared))) {
            shared++;
        }
        if (shared <= 1) {
            // A virtual machine may put the devices of all its NUMA nodes under one host bridge, so the NUMA node
            // decides first.
            return numaNode != other.numaNode ? PciDistance.SYS : shared == 0 ? PciDistance.NODE : PciDistance.PHB;
        }
        // A device on a switch is two levels below the switch's upstream port: first a downstream port, then the
        // device.
        return Math.max(chain.size(), other.chain.size()) - shared <= 2 ? PciDistance.PIX : PciDistance.PXB;
    }
}
