/** The subcommand {@code doctor}. Start at {@link io.ep4j.internal.cli.doctor.DoctorCommand}. */
@NullMarked
package io.ep4j.internal.cli.doctor;

import org.jspecify.annotations.NullMarked;
