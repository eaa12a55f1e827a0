package io.ep4j.internal.cluster;

import java.util.Locale;
import java.util.regex.Pattern;

/**
 * An entry of a RoCE port's GID table.
 *
 * @param text eight groups of four hex digits
 * @param version the RoCE version, 1 or 2
 * @param netdev the interface that it belongs to, or empty
 * @param overlay whether that is a tunnel, a bridge or a container's link
 */
public record Gid(int index, String text, int version, String netdev, boolean overlay) {
    /** What {@link #text} looks like. */
    public static final Pattern FORMAT = Pattern.compile("\\p{XDigit}{4}(:\\p{XDigit}{4}){7}");

    private static final String IPV4 = "0000:0000:0000:0000:0000:ffff:";
    private static final Pattern LINK_LOCAL = Pattern.compile("fe[89ab].*|" + IPV4 + "a9fe:.*");
    private static final Pattern OVERLAY = Pattern.compile(".*(vxlan|geneve|flannel|ipip).*"
            + "|(docker|veth|virbr|br-|cni|cali|cilium|lxc|weave|kube-|tun|tap|gre|wg|tailscale).*");

    public Gid {
        text = text.toLowerCase(Locale.ROOT);
        if (!FORMAT.matcher(text).matches()) {
            throw new IllegalArgumentException(text + " is no GID");
        }
    }

    /** Returns whether an interface's name is one that tunnels, bridges and containers' links are given. */
    public static boolean isOverlayName(String netdev) {
        return OVERLAY.matcher(netdev).matches();
    }

    public boolean ipv4() {
        return text.startsWith(IPV4);
    }

    public boolean linkLocal() {
        return LINK_LOCAL.matcher(text).matches();
    }

    /** Returns, for example, {@code 3 (RoCE v2, 192.0.2.1 on eth0)}. */
    @Override
    public String toString() {
        String address = text;
        if (ipv4()) {
            long bits = Long.parseLong(text.substring(IPV4.length()).replace(":", ""), 16);
            address = (bits >> 24) + "." + (bits >> 16 & 255) + "." + (bits >> 8 & 255) + "." + (bits & 255);
        }
        return index + " (RoCE v" + version + ", " + (linkLocal() ? "link-local " : "") + address
                + (netdev.isEmpty() ? "" : " on " + netdev) + ")";
    }
}
