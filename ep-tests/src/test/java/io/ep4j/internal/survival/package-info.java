/**
 * Faults of real processes, started without a launcher. A {@link io.ep4j.internal.survival.FaultScenario} does one to a {@link
 * io.ep4j.internal.survival.WorkerPool} of long-lived JVMs, and judges what they report.
 */
@NullMarked
package io.ep4j.internal.survival;

import org.jspecify.annotations.NullMarked;
