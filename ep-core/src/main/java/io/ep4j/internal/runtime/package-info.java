/** The package runtime. */
@NullMarked
package io.ep4j.internal.runtime;

import org.jspecify.annotations.NullMarked;
