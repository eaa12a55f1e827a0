/**
 * What {@code ep run} and {@code ep bench} share: starting ranks as threads or child processes, joining a launcher's
 * job, and collecting results on rank 0. Start at {@link io.ep4j.internal.cli.job.RankLauncher}. This package depends
 * on the library and on the packages {@code common}, {@code reference} and {@code tensor}.
 */
@NullMarked
package io.ep4j.internal.cli.job;

import org.jspecify.annotations.NullMarked;
