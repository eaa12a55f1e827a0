/** Reads the pasted output of other tools into a host. Start at {@link io.ep4j.internal.cli.paste.PastedHost}. */
@NullMarked
package io.ep4j.internal.cli.paste;

import org.jspecify.annotations.NullMarked;
