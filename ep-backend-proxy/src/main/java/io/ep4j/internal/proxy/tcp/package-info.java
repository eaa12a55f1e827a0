/**
 * The transport {@code tcp}, on the JDK alone: one connection to each peer, which carries a {@link
 * io.ep4j.internal.proxy.tcp.PutFrame} for each put. Start at {@link io.ep4j.internal.proxy.tcp.TcpTransport}.
 */
@NullMarked
package io.ep4j.internal.proxy.tcp;

import org.jspecify.annotations.NullMarked;
