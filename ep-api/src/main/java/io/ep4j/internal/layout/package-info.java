/** The package layout. */
@NullMarked
package io.ep4j.internal.layout;

import org.jspecify.annotations.NullMarked;
