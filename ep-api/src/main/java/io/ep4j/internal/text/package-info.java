/** Reads text files and words messages. It depends on nothing of ep4j but its errors. */
@NullMarked
package io.ep4j.internal.text;

import org.jspecify.annotations.NullMarked;
