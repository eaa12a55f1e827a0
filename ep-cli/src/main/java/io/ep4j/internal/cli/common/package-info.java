/**
 * What all subcommands share: their options, their exit statuses and the exception for bad input. Start at {@link
 * io.ep4j.internal.cli.common.CommonOptions}. This package depends on no other package of the command.
 */
@NullMarked
package io.ep4j.internal.cli.common;

import org.jspecify.annotations.NullMarked;
