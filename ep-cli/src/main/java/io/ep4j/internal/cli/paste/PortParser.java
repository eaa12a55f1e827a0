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

/** Reads the lines of {@code ibstat}, {@code ibstatus}, {@code ibv_devinfo} and {@code show_gids} in one file. */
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

    private final BiFunction<String, Integer, PortBuilder> ports;
    private final Set<String> owed = new TreeSet<>();
    private String device = "";
    private int portsLeft;
    private boolean rated;
    private boolean efa;
    private boolean iwarp;
    private @Nullable PortBuilder port;
    private @Nullable PasteLine heading;
    private @Nullable PasteLine emptyTable;
    private boolean inTable;
    private int gidRows;

    PortParser(BiFunction<String, Integer, PortBuilder> ports) {
        this.ports = ports;
    }

    void read(PasteLine pasteLine) {
        Matcher named = DEVICE.matcher(pasteLine.text());
        Matcher status = STATUS.matcher(pasteLine.text());
        Matcher numbered = PORT.matcher(pasteLine.text());
        Matcher field = FIELD.matcher(pasteLine.text());
        if (readGids(pasteLine)) {
            return;
        } else if (named.matches()) {
            startDevice(pasteLine, named.group(named.group(1) != null ? 1 : 2), named.group(1) != null);
        } else if (status.matches()) {
            startDevice(pasteLine, status.group(1), true);
            startPort(pasteLine, Integer.parseInt(status.group(2)));
        } else if (CUT_HEADING.matcher(pasteLine.text()).matches()) {
            throw pasteLine.error("the device's heading is cut off");
        } else if (numbered.matches() && !device.isEmpty() && portsLeft > 0) {
            startPort(pasteLine, Integer.parseInt(numbered.group(numbered.group(1) != null ? 1 : 2)));
        } else if (field.matches()) {
            readField(pasteLine, field.group(1).replace('_', ' ').toLowerCase(Locale.ROOT), field.group(2));
        }
    }

    /** Checks that the last device or table was whole. */
    void finish() {
        finishPort();
        if (heading != null && portsLeft > 0) {
            throw heading.error("the output for " + device + " is cut off before its last port");
        }
        if (emptyTable != null) {
            throw emptyTable.error("the table of GIDs has no rows");
        }
    }

    private void startDevice(PasteLine pasteLine, String name, boolean hasRate) {
        finish();
        heading = pasteLine;
        device = name;
        rated = hasRate;
        portsLeft = 1;
        efa = false;
        iwarp = false;
    }

    private void startPort(PasteLine pasteLine, int number) {
        finishPort();
        heading = pasteLine;
        portsLeft--;
        port = ports.apply(device, number);
        owed.addAll(rated ? List.of("state", "rate", "link layer") : List.of("state", "link layer"));
        if (efa) {
            port.efa();
        }
    }

    private void finishPort() {
        if (heading != null && !owed.isEmpty()) {
            throw heading.error("this port of " + device + " is cut off before its " + String.join(" and ", owed));
        }
    }

    private void readField(PasteLine pasteLine, String name, String value) {
        if (name.matches("number of ports|phys port cnt") && value.matches("\\d{1,3}")) {
            portsLeft = Integer.parseInt(value);
        }
        efa |= name.equals("vendor id") && value.equals("0x1d0f");
        iwarp |= name.equals("transport") && value.startsWith("iWARP");
        if (port == null || !owed.remove(name)) {
            if (name.equals("link layer") && value.matches("InfiniBand|Ethernet")) {
                throw pasteLine.error("this link layer belongs to a port whose heading is cut off");
            }
            return;
        }
        if (name.equals("state")) {
            port.state(
                    pasteLine,
                    switch (value.replaceAll("^\\d: |^PORT_| \\(\\d\\)$", "").toUpperCase(Locale.ROOT)) {
                        case "ACTIVE", "ACTIVE_DEFER" -> PortState.ACTIVE;
                        case "INIT", "INITIALIZING", "ARMED" -> PortState.WAITING;
                        case "DOWN", "NOP" -> PortState.DOWN;
                        default -> throw pasteLine.error("'" + value + "' is no state of a port");
                    });
        } else if (name.equals("rate")) {
            Matcher rate = RATE.matcher(value);
            if (!rate.matches()) {
                throw pasteLine.error("'" + value + "' is no rate");
            }
            // ibstat drops the fraction of 2.5 Gb/s, and ibstatus does not.
            port.megabits(pasteLine, 1000 * Integer.parseInt(rate.group(1)));
        } else {
            port.layer(
                    pasteLine,
                    switch (value) {
                        case "InfiniBand", "IB" -> LinkLayer.INFINIBAND;
                        case "Ethernet" -> iwarp ? LinkLayer.IWARP : LinkLayer.ROCE;
                        case "Unspecified", "Unknown" -> LinkLayer.UNKNOWN;
                        default -> throw pasteLine.error("'" + value + "' is no link layer");
                    });
        }
    }

    private boolean readGids(PasteLine pasteLine) {
        String text = pasteLine.text();
        if (text.startsWith("DEV PORT INDEX GID")) {
            emptyTable = pasteLine;
            inTable = true;
            gidRows = 0;
        } else if (text.matches("n_gids_found=\\d{1,6}")) {
            if (Integer.parseInt(text.substring(text.indexOf('=') + 1)) != gidRows) {
                throw pasteLine.error(text + ", but the table above has " + gidRows + " rows");
            }
            emptyTable = null;
            inTable = false;
            gidRows = 0;
        } else if (GID_START.matcher(text).matches()
                || (inTable && text.matches("\\S+ \\d+( \\d+( \\p{XDigit}+)?)?"))) {
            Matcher row = GID_ROW.matcher(text);
            if (!row.matches() || !Gid.FORMAT.matcher(row.group(4)).matches()) {
                throw pasteLine.error("this row of GIDs is cut off or altered");
            }
            String netdev = row.group(6) == null ? "" : row.group(6);
            Gid gid = new Gid(
                    Integer.parseInt(row.group(3)),
                    row.group(4),
                    Integer.parseInt(row.group(5)),
                    netdev,
                    Gid.isOverlayName(netdev));
            PortBuilder notes = ports.apply(row.group(1), Integer.parseInt(row.group(2)));
            if (!netdev.isEmpty()) {
                notes.gid(pasteLine, gid);
            } else if (gid.version() == 2 || gid.ipv4()) {
                // Only an InfiniBand port's GID has no interface.
                throw pasteLine.error("this row of GIDs is cut off before its interface");
            }
            emptyTable = null;
            inTable = true;
            gidRows++;
        } else if (!text.startsWith("---")) {
            inTable = false;
            return false;
        }
        return true;
    }
}
