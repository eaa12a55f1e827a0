/**
 * The {@code ep} command. Start at {@link io.ep4j.internal.cli.Main}, which lists the subcommands and alone turns errors
 * into exit statuses. Each subcommand mixes in {@link io.ep4j.internal.cli.common.CommonOptions}.
 */
@NullMarked
package io.ep4j.internal.cli;

import org.jspecify.annotations.NullMarked;
