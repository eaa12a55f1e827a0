package io.ep4j.internal.proxy.tcp;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** A put on the wire: a header of four little-endian 64-bit fields at these offsets, followed by the payload. */
final class PutFrame {
    static final int DESTINATION = 0;
    static final int BYTES = 8;
    static final int SIGNAL_OFFSET = 16;
    static final int SIGNAL_VALUE = 24;
    static final int HEADER_BYTES = 32;

    /** The most bytes that one system call moves, so that a long put does not starve the other links. */
    static final int SLICE_BYTES = 1 << 20;

    /** The signal value of an empty put with no signal, which a rank sends last when it closes in good order. */
    static final long CLOSE_MARKER = 0x6570_346a_2d65_6e64L;

    private PutFrame() {}

    static ByteBuffer newHeader() {
        return ByteBuffer.allocateDirect(HEADER_BYTES).order(ByteOrder.LITTLE_ENDIAN);
    }
}
