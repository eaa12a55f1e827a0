/** The package interop. */
@NullMarked
package io.ep4j.internal.interop;

import org.jspecify.annotations.NullMarked;
