/** Formats values for messages. This package depends on nothing else of ep4j. */
@NullMarked
package io.ep4j.internal.text;

import org.jspecify.annotations.NullMarked;
