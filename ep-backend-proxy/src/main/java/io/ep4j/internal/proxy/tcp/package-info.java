/**
 * The transport {@code tcp}: one connection to each peer, which carries a {@link io.ep4j.internal.proxy.tcp.PutFrame}
 * for each put. Start at {@link io.ep4j.internal.proxy.tcp.TcpTransport}. It may depend on the SPI and on {@link
 * io.ep4j.internal.proxy.StagingView}.
 */
@NullMarked
package io.ep4j.internal.proxy.tcp;

import org.jspecify.annotations.NullMarked;
