/** The package dispatch. */
@NullMarked
package io.ep4j.internal.dispatch;

import org.jspecify.annotations.NullMarked;
