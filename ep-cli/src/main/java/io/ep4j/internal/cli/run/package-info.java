/** {@code ep run}: one MoE layer, from a file or made up. Start at {@link io.ep4j.internal.cli.run.RunCommand}. */
@NullMarked
package io.ep4j.internal.cli.run;

import org.jspecify.annotations.NullMarked;
