/**
 * How {@code ep run} and {@code ep bench} get their ranks: as threads, as child processes, or from a launcher. Start at
 * {@link io.ep4j.internal.cli.job.RankLauncher}.
 */
@NullMarked
package io.ep4j.internal.cli.job;

import org.jspecify.annotations.NullMarked;
