/** Layers and checks the config. Start at {@link io.ep4j.internal.config.Settings}. */
@NullMarked
package io.ep4j.internal.config;

import org.jspecify.annotations.NullMarked;
