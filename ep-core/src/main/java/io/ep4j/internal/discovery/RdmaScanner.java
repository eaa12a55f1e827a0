package io.ep4j.internal.discovery;

import io.ep4j.internal.cluster.Gid;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.cluster.RdmaPort.LinkLayer;
import io.ep4j.internal.cluster.RdmaPort.PortState;
import io.ep4j.spi.Availability;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;

/**
 * Reads the host's RDMA ports from sysfs. It also opens each device, because a container often sees devices that it may
 * not use.
 */
record RdmaScanner(Path root) {
    /** How many layers of interfaces, such as VLANs, are searched for a bond. */
    private static final int MAX_INTERFACE_DEPTH = 4;

    private Path netdevFolder(String netdev) {
        return root.resolve("sys/class/net").resolve(netdev);
    }

    Path folder(String device) {
        return root.resolve("sys/class/infiniband").resolve(device);
    }

    List<RdmaPort> scan() {
        List<RdmaPort> ports = new ArrayList<>();
        for (String device : Sysfs.list(root.resolve("sys/class/infiniband"))) {
            Availability access = tryOpen(device);
            for (String number : Sysfs.list(folder(device).resolve("ports"))) {
                if (number.matches("\\d{1,3}")) {
                    ports.add(port(device, Integer.parseInt(number), access));
                }
            }
        }
        return ports;
    }

    private RdmaPort port(String device, int number, Availability access) {
        Path folder = folder(device);
        Path port = folder.resolve("ports/" + number);
        String driver = Sysfs.linkName(folder.resolve("device/driver")).replaceFirst("_core.*", "");
        // Only a software device has a parent interface.
        if (Files.exists(folder.resolve("parent"))) {
            driver = Sysfs.text(folder.resolve("node_type")).endsWith("RNIC") ? "siw" : "rxe";
        } else if (driver.isEmpty()) {
            driver = RdmaPort.named(device, number).driver();
        }
        LinkLayer layer = layer(folder, port, driver);
        // The numbers are those of enum ib_port_state: NOP, DOWN, INIT, ARMED, ACTIVE and ACTIVE_DEFER.
        PortState state = switch (Sysfs.find(port.resolve("state"), "^(\\d)")) {
            case "4", "5" -> PortState.ACTIVE;
            case "2", "3" -> PortState.WAITING;
            case "0", "1" -> PortState.DOWN;
            default -> PortState.UNKNOWN;
        };
        String rate = Sysfs.find(port.resolve("rate"), "^(\\d{1,5}(?:\\.\\d+)?) Gb");
        int megabits = rate.isEmpty() ? 0 : (int) (Double.parseDouble(rate) * 1000);
        List<Gid> gids = layer == LinkLayer.ROCE ? gids(port) : List.of();
        List<Long> members = gids.stream()
                .map(gid -> bondMemberSpeeds(gid.netdev(), 0))
                .filter(speeds -> !speeds.isEmpty())
                .findFirst()
                .orElse(List.of());
        megabits = Math.max(megabits, members.stream().mapToInt(Long::intValue).sum());
        if (access.available() && layer == LinkLayer.ROCE && state == PortState.ACTIVE && gids.isEmpty()) {
            access = Availability.no(
                    "it has no GID in this network namespace",
                    "give its interface to the container, or use the host's network");
        }
        int numa = PciLocation.of(folder.resolve("device")).numaNode();
        int links = Math.max(1, members.size());
        return new RdmaPort(device, number, driver, layer, state, megabits, links, numa, access, gids);
    }

    private static LinkLayer layer(Path device, Path port, String driver) {
        if (driver.equals("efa")) {
            return LinkLayer.EFA;
        }
        if (Sysfs.text(device.resolve("node_type")).endsWith("RNIC")) {
            return LinkLayer.IWARP;
        }
        return switch (Sysfs.text(port.resolve("link_layer"))) {
            case "InfiniBand" -> LinkLayer.INFINIBAND;
            case "Ethernet" -> LinkLayer.ROCE;
            default -> LinkLayer.UNKNOWN;
        };
    }

    private List<Gid> gids(Path port) {
        List<Gid> gids = new ArrayList<>();
        for (String index : Sysfs.list(port.resolve("gids"))) {
            // An unused entry reads as zeros or fails to read. So does an entry of another network namespace.
            String text = Sysfs.text(port.resolve("gids/" + index));
            if (!index.matches("\\d{1,4}") || !Gid.FORMAT.matcher(text).matches() || text.matches("(fe80)?[0:]+")) {
                continue;
            }
            String type = Sysfs.text(port.resolve("gid_attrs/types/" + index));
            String netdev = Sysfs.text(port.resolve("gid_attrs/ndevs/" + index));
            if (!type.isEmpty()) {
                gids.add(new Gid(Integer.parseInt(index), text, type.endsWith("v2") ? 2 : 1, netdev, overlay(netdev)));
            }
        }
        return gids;
    }

    private boolean overlay(String netdev) {
        String kind = Sysfs.find(netdevFolder(netdev).resolve("uevent"), "^DEVTYPE=(.*)");
        return kind.matches("vxlan|geneve|bridge|wireguard") || Gid.isOverlayName(netdev);
    }

    /**
     * Returns the speeds, in Mb/s, of the members of a bond that carry traffic. The interface may be the bond itself,
     * or may lie on top of one, as a VLAN does. Returns an empty list if there is no bond.
     */
    private List<Long> bondMemberSpeeds(String netdev, int depth) {
        Path folder = netdevFolder(netdev);
        boolean standby = Sysfs.text(folder.resolve("bonding/mode")).startsWith("active-backup");
        String members = Sysfs.text(folder.resolve(standby ? "bonding/active_slave" : "bonding/slaves"));
        List<Long> speeds = new ArrayList<>();
        for (String member : members.isEmpty() ? new String[0] : members.split("\\s+")) {
            long speed = Sysfs.number(netdevFolder(member).resolve("speed"), 0);
            String state = Sysfs.text(netdevFolder(member).resolve("operstate"));
            if (speed > 0 && !state.equals("down")) {
                speeds.add(speed);
            }
        }
        if (members.isEmpty() && !netdev.isEmpty() && depth < MAX_INTERFACE_DEPTH) {
            for (String entry : Sysfs.list(folder)) {
                if (entry.startsWith("lower_") && speeds.isEmpty()) {
                    speeds.addAll(bondMemberSpeeds(entry.substring("lower_".length()), depth + 1));
                }
            }
        }
        return speeds;
    }

    private Availability tryOpen(String device) {
        Path verbs = root.resolve("sys/class/infiniband_verbs");
        String node = Sysfs.list(verbs).stream()
                .filter(name -> Sysfs.text(verbs.resolve(name + "/ibdev")).equals(device))
                .findFirst()
                .orElse("");
        if (node.isEmpty()) {
            return Availability.no("it has no user-space verbs device", "run modprobe ib_uverbs on the host");
        }
        String path = "dev/infiniband/" + node;
        try {
            FileChannel.open(root.resolve(path), StandardOpenOption.READ, StandardOpenOption.WRITE)
                    .close();
            return Availability.yes();
        } catch (NoSuchFileException e) {
            return Availability.no(
                    "/" + path + " does not exist here",
                    "start the container with --device /dev/infiniband, or request the pod's RDMA resource");
        } catch (IOException e) {
            return Availability.no(
                    "this process may not open /" + path,
                    "give the user read and write access to it, and allow it in the job's device cgroup");
        }
    }
}
