/**
 * The network backend {@code proxy}: one thread for each rank, which drains the rank's outboxes into transports. Start
 * at {@link io.ep4j.internal.proxy.ProxyNetwork}.
 *
 * <p>It may depend on ep-api and on ep-core's helpers. It reaches the transports only through the SPI, and never
 * imports its sub-packages. It does not look for dead peers, which is the job of the core's watchdog.
 */
@NullMarked
package io.ep4j.internal.proxy;

import org.jspecify.annotations.NullMarked;
