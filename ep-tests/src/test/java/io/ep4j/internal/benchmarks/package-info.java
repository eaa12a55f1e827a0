/**
 * The JMH benchmarks, and the program behind {@code tools/benchmarks}. Start at {@link
 * io.ep4j.internal.benchmarks.Benchmarks}. {@link io.ep4j.internal.benchmarks.BenchmarkSuite} lists what is measured.
 * This package may use any module.
 */
@NullMarked
package io.ep4j.internal.benchmarks;

import org.jspecify.annotations.NullMarked;
