/** The config page against the defaults, and benchmarks of the planner and the preflight. */
@NullMarked
package io.ep4j.internal.setup;

import org.jspecify.annotations.NullMarked;
