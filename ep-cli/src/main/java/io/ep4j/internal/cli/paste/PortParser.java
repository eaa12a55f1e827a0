package io.ep4j.internal.cli.paste;

import io.ep4j.internal.cluster.Gid;
import io.ep4j.internal.cluster.RdmaPort.LinkLayer;
import io.ep4j.internal.cluster.RdmaPort.PortState;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.BiFunction;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * Parses the output of {@code ibstat}, {@code ibstatus}, {@code ibv_devinfo} and {@code show_gids} in one file, line by
 * line. It tracks which ports and fields must still follow, so that it can tell when output is cut off.
 */
final class PortParser {
    private static final Pattern DEVICE = Pattern.compile("CA '([^']+)'|hca_id: ?(\\S+)");
    private static final Pattern STATUS = Pattern.compile("Infiniband device '([^']+)' port (\\d{1,3}) status:");
    private static final Pattern CUT_HEADING = Pattern.compile("CA '[^']*|hca_id:?|Infiniband device( '.*)?");
    private static final Pattern PORT = Pattern.compile("Port (\\d{1,3}):|port: ?(\\d{1,3})");
    private static final Pattern FIELD = Pattern.compile("([\\w ]+): ?(.*)");
    private static final Pattern RATE = Pattern.compile("(\\d{1,5})(?:\\.\\d+)?(?: Gb/sec.*| \\(FDR10\\))?");
    private static final Pattern GID_START = Pattern.compile("\\S+ \\d+ \\d+ \\p{XDigit}{4}:.*");
    private static final Pattern GID_ROW = Pattern.compile(
            "(\\S+) (\\d{1,3}) (\\d{1,4}) (\\S+)(?: \\d+(?:\\.\\w+){3})? (?:RoCE )?[vV]([12])(?: (\\S+))?");

    /** Returns the builder for a device and a port number. */
    private final BiFunction<String, Integer, PortBuilder> ports;

    /** The fields that the current port must still show. */
    private final Set<String> missingFields = new TreeSet<>();

    private String device = "";
    private int portsLeft;
    private boolean showsRate;
    private boolean efa;
    private boolean iwarp;
    private @Nullable PortBuilder port;
    private @Nullable PasteLine heading;
    private @Nullable PasteLine headerWithoutRows;
    private boolean inGidTable;
    private int gidRows;

    PortParser(BiFunction<String, Integer, PortBuilder> ports) {
        this.ports = ports;
    }

    void read(PasteLine line) {
        Matcher named = DEVICE.matcher(line.text());
        Matcher status = STATUS.matcher(line.text());
        Matcher numbered = PORT.matcher(line.text());
        Matcher field = FIELD.matcher(line.text());
        if (readGids(line)) {
            return;
        } else if (named.matches()) {
            startDevice(line, named.group(named.group(1) != null ? 1 : 2), named.group(1) != null);
        } else if (status.matches()) {
            startDevice(line, status.group(1), true);
            startPort(line, Integer.parseInt(status.group(2)));
        } else if (CUT_HEADING.matcher(line.text()).matches()) {
            throw line.error("the device's heading is cut off");
        } else if (numbered.matches() && !device.isEmpty() && portsLeft > 0) {
            startPort(line, Integer.parseInt(numbered.group(numbered.group(1) != null ? 1 : 2)));
        } else if (field.matches()) {
            readField(line, field.group(1).replace('_', ' ').toLowerCase(Locale.ROOT), field.group(2));
        }
    }

    /** Checks that the last device or table was complete. */
    void finish() {
        finishPort();
        if (heading != null && portsLeft > 0) {
            throw heading.error("the output for " + device + " is cut off before its last port");
        }
        if (headerWithoutRows != null) {
            throw headerWithoutRows.error("the table of GIDs has no rows");
        }
    }

    private void startDevice(PasteLine line, String name, boolean hasRate) {
        finish();
        heading = line;
        device = name;
        showsRate = hasRate;
        portsLeft = 1;
        efa = false;
        iwarp = false;
    }

    private void startPort(PasteLine line, int number) {
        finishPort();
        heading = line;
        portsLeft--;
        port = ports.apply(device, number);
        missingFields.addAll(showsRate ? List.of("state", "rate", "link layer") : List.of("state", "link layer"));
        port.efa |= efa;
    }

    private void finishPort() {
        if (heading != null && !missingFields.isEmpty()) {
            throw heading.error(
                    "this port of " + device + " is cut off before its " + String.join(" and ", missingFields));
        }
    }

    private void readField(PasteLine line, String name, String value) {
        if (name.matches("number of ports|phys port cnt") && value.matches("\\d{1,3}")) {
            portsLeft = Integer.parseInt(value);
        }
        // 0x1d0f is the PCI vendor id of Amazon.
        efa |= name.equals("vendor id") && value.equals("0x1d0f");
        iwarp |= name.equals("transport") && value.startsWith("iWARP");
        if (port == null || !missingFields.remove(name)) {
            if (name.equals("link layer") && value.matches("InfiniBand|Ethernet")) {
                throw line.error("this link layer belongs to a port whose heading is cut off");
            }
            return;
        }
        if (name.equals("state")) {
            port.state(line, parseState(line, value));
        } else if (name.equals("rate")) {
            Matcher rate = RATE.matcher(value);
            if (!rate.matches()) {
                throw line.error("'" + value + "' is not a rate");
            }
            // The fraction is dropped, because ibstat prints 2.5 Gb/s as 2 and ibstatus as 2.5, and the two must not
            // conflict.
            port.megabits(line, 1000 * Integer.parseInt(rate.group(1)));
        } else {
            port.layer(line, parseLayer(line, value));
        }
    }

    private static PortState parseState(PasteLine line, String value) {
        return switch (value.replaceAll("^\\d: |^PORT_| \\(\\d\\)$", "").toUpperCase(Locale.ROOT)) {
            case "ACTIVE", "ACTIVE_DEFER" -> PortState.ACTIVE;
            case "INIT", "INITIALIZING", "ARMED" -> PortState.WAITING;
            case "DOWN", "NOP" -> PortState.DOWN;
            default -> throw line.error("'" + value + "' is not a port state");
        };
    }

    private LinkLayer parseLayer(PasteLine line, String value) {
        return switch (value) {
            case "InfiniBand", "IB" -> LinkLayer.INFINIBAND;
            case "Ethernet" -> iwarp ? LinkLayer.IWARP : LinkLayer.ROCE;
            case "Unspecified", "Unknown" -> LinkLayer.UNKNOWN;
            default -> throw line.error("'" + value + "' is not a link layer");
        };
    }

    /** Reads a line of the table of {@code show_gids}. Returns false if the line is not part of such a table. */
    private boolean readGids(PasteLine line) {
        String text = line.text();
        if (text.startsWith("DEV PORT INDEX GID")) {
            headerWithoutRows = line;
            inGidTable = true;
            gidRows = 0;
        } else if (text.matches("n_gids_found=\\d{1,6}")) {
            if (Integer.parseInt(text.substring(text.indexOf('=') + 1)) != gidRows) {
                throw line.error(text + ", but the table above has " + gidRows + " rows");
            }
            headerWithoutRows = null;
            inGidTable = false;
            gidRows = 0;
        } else if (GID_START.matcher(text).matches()
                || (inGidTable && text.matches("\\S+ \\d+( \\d+( \\p{XDigit}+)?)?"))) {
            Matcher row = GID_ROW.matcher(text);
            if (!row.matches() || !Gid.FORMAT.matcher(row.group(4)).matches()) {
                throw line.error("this row of GIDs is cut off or altered");
            }
            String netdev = row.group(6) == null ? "" : row.group(6);
            int index = Integer.parseInt(row.group(3));
            Gid gid = new Gid(index, row.group(4), Integer.parseInt(row.group(5)), netdev, Gid.isOverlayName(netdev));
            PortBuilder builder = ports.apply(row.group(1), Integer.parseInt(row.group(2)));
            if (!netdev.isEmpty()) {
                builder.gid(line, gid);
            } else if (gid.version() == 2 || gid.ipv4()) {
                // Only an InfiniBand port's GID has no interface.
                throw line.error("this row of GIDs is cut off before its interface");
            }
            headerWithoutRows = null;
            inGidTable = true;
            gidRows++;
        } else if (!text.startsWith("---")) {
            inGidTable = false;
            return false;
        }
        return true;
    }
}
