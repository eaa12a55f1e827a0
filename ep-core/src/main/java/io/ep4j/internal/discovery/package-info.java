/** Examines this host and this process. Start at {@link io.ep4j.internal.discovery.Environment}. */
@NullMarked
package io.ep4j.internal.discovery;

import org.jspecify.annotations.NullMarked;
