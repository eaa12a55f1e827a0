/** The package collectives. */
@NullMarked
package io.ep4j.internal.collectives;

import org.jspecify.annotations.NullMarked;
