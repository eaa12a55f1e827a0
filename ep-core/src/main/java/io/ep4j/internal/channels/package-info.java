/** The package channels. */
@NullMarked
package io.ep4j.internal.channels;

import org.jspecify.annotations.NullMarked;
