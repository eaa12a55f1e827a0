/**
 * Tests of opening a group that need no device matrix: the choice of providers, the config page, and parts of the
 * facade. {@link io.ep4j.internal.setup.SetupBenchmark} times the planner and the preflight.
 */
@NullMarked
package io.ep4j.internal.setup;

import org.jspecify.annotations.NullMarked;
