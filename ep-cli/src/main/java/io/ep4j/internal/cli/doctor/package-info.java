/**
 * The subcommand {@code ep doctor}, which reports a host's islands, NICs and problems, and measures a job's links.
 * Start at {@link io.ep4j.internal.cli.doctor.DoctorCommand}. This package may depend on {@code cli.paste}, {@code
 * cli.common}, ep-core and ep-api.
 */
@NullMarked
package io.ep4j.internal.cli.doctor;

import org.jspecify.annotations.NullMarked;
