/**
 * The {@code ep} command. Start at {@link io.ep4j.internal.cli.Main}, which lists the subcommands and is the only class
 * that turns exceptions into exit statuses. This package depends on the subcommands' packages, and they share {@link
 * io.ep4j.internal.cli.common}.
 */
@NullMarked
package io.ep4j.internal.cli;

import org.jspecify.annotations.NullMarked;
