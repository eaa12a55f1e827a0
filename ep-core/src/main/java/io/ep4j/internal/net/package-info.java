/**
 * The networking that the rest of the engine and the backends share.
 *
 * <p>Every TCP connection between ranks is accepted by a {@link io.ep4j.internal.net.Listener}, opened by the {@link
 * io.ep4j.internal.net.Connector}, and authenticated by the {@link io.ep4j.internal.net.Handshake}; start reading
 * there. Messages travel as {@link io.ep4j.internal.net.Frames} and are encoded by the {@link
 * io.ep4j.internal.net.RecordCodec}. {@link io.ep4j.internal.net.PeerMesh} and {@link
 * io.ep4j.internal.net.LinkChecker} implement the two services that the SPI offers to backends.
 *
 * <p>This package depends only on ep-api and on the thread factory.
 */
@NullMarked
package io.ep4j.internal.net;

import org.jspecify.annotations.NullMarked;
