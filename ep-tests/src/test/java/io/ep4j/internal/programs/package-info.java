/**
 * Tests that need an external program, such as a model checker, a compiler or Python, and the tests of the manual.
 * Start at {@link io.ep4j.internal.programs.Programs}, which runs such programs for other test packages too. This
 * package may use any module.
 */
@NullMarked
package io.ep4j.internal.programs;

import org.jspecify.annotations.NullMarked;
