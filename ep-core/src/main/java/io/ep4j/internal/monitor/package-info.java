/**
 * What operators see of a rank: JFR events, NVTX ranges and metrics. Start at {@link io.ep4j.internal.monitor.Monitor}.
 * This package depends on the public packages alone, and on {@code jdk.jfr} only where the runtime has that module.
 */
@NullMarked
package io.ep4j.internal.monitor;

import org.jspecify.annotations.NullMarked;
