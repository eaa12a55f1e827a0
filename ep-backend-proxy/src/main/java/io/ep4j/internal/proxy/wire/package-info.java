/**
 * What the proxy and its transports share: {@link io.ep4j.internal.proxy.wire.StagingView views of the staging}, and {@link
 * io.ep4j.internal.proxy.wire.Mesh connections} between the job's ranks. Depends on ep-api alone.
 */
@NullMarked
package io.ep4j.internal.proxy.wire;

import org.jspecify.annotations.NullMarked;
