/** The subcommand {@code plan}. Start at {@link io.ep4j.internal.cli.plan.PlanCommand}. */
@NullMarked
package io.ep4j.internal.cli.plan;

import org.jspecify.annotations.NullMarked;
