/**
 * The network backend {@code proxy}: a thread that drains a rank's outboxes into transports. Start at {@link
 * io.ep4j.internal.proxy.ProxyBackend}. It knows transports through the SPI alone.
 */
@NullMarked
package io.ep4j.internal.proxy;

import org.jspecify.annotations.NullMarked;
