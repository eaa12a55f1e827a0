/**
 * The subcommand {@code ep plan}, which runs the planner on a cluster that is only described. Start at {@link
 * io.ep4j.internal.cli.plan.PlanCommand}. This package may depend on {@code cli.doctor}, {@code cli.paste}, {@code
 * cli.common}, ep-core and ep-api.
 */
@NullMarked
package io.ep4j.internal.cli.plan;

import org.jspecify.annotations.NullMarked;
