/**
 * What lanes, collectives and channels have in common. Each of those is a call queue: an ordered sequence of calls on a
 * stream, with its own kernel arguments and status. Start at {@link io.ep4j.internal.runtime.CallQueue}. This package
 * depends on the fault and monitor packages, the SPI and the memory layout, and never on a device or a backend.
 */
@NullMarked
package io.ep4j.internal.runtime;

import org.jspecify.annotations.NullMarked;
