/** Checks that other programs make: a model checker and a cross compiler; and the means to run such programs. */
@NullMarked
package io.ep4j.internal.programs;

import org.jspecify.annotations.NullMarked;
