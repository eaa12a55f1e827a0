/**
 * The transport {@code shm}, in which the proxy thread copies into the mapped staging of ranks on the same host. Start
 * at {@link io.ep4j.internal.proxy.shm.ShmTransport}. It may depend on the SPI and on {@link
 * io.ep4j.internal.proxy.StagingView}.
 */
@NullMarked
package io.ep4j.internal.proxy.shm;

import org.jspecify.annotations.NullMarked;
