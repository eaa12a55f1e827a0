/**
 * {@code ep run}, which runs one MoE layer from a file or a built-in sample. Start at {@link
 * io.ep4j.internal.cli.run.RunCommand}. This package depends on the public API and on the packages {@code common},
 * {@code job}, {@code reference} and {@code tensor}.
 */
@NullMarked
package io.ep4j.internal.cli.run;

import org.jspecify.annotations.NullMarked;
