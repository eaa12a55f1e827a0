package io.ep4j;

/**
 * The memory that one rank of a group takes, over all its lanes. A GPU rounds each allocation up to its page size.
 *
 * @param windowBytes the lanes' signals, counts, inboxes and routing, on the device
 * @param rowBytes {@link Dispatched#rows()} and {@link Dispatched#scales()}, on the device
 * @param outputBytes {@link Dispatched#outputs()}, on the device
 * @param exchangeBytes what the collectives and channels take on the device
 * @param stagingBytes the buffers that the network reads and writes. The backend chooses whether they are in host
 *     memory or on the device. A group of one island has none
 */
@LibraryMade
public record Footprint(long windowBytes, long rowBytes, long outputBytes, long exchangeBytes, long stagingBytes) {
    /** Returns everything except the staging. */
    public long deviceBytes() {
        return windowBytes + rowBytes + outputBytes + exchangeBytes;
    }

    public long totalBytes() {
        return deviceBytes() + stagingBytes;
    }
}
