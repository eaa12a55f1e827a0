/** Tests of the {@code ep} command from the outside: command lines, files and exit statuses. */
@NullMarked
package io.ep4j.internal.command;

import org.jspecify.annotations.NullMarked;
