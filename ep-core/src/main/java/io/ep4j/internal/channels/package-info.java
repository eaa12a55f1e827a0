/**
 * One-sided puts and signals between the ranks' channel windows. This package depends on the runtime package and what
 * lies below it.
 */
@NullMarked
package io.ep4j.internal.channels;

import org.jspecify.annotations.NullMarked;
