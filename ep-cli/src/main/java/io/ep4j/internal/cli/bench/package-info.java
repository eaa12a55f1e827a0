/**
 * {@code ep bench}, which times dispatch and combine, or a collective, and checks the results of what it times. Start
 * at {@link io.ep4j.internal.cli.bench.BenchCommand}. This package depends on the public API and on the packages {@code
 * common}, {@code job}, {@code reference} and {@code tensor}.
 */
@NullMarked
package io.ep4j.internal.cli.bench;

import org.jspecify.annotations.NullMarked;
