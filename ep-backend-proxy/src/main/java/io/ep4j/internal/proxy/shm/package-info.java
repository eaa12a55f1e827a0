/** The transport {@code shm}: the proxy copies into the mapped staging of ranks on its host. */
@NullMarked
package io.ep4j.internal.proxy.shm;

import org.jspecify.annotations.NullMarked;
