/** The service through which the facade reaches ep-core. It depends on the facade's types alone. */
@NullMarked
package io.ep4j.internal.engine;

import org.jspecify.annotations.NullMarked;
