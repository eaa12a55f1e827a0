/**
 * Loads and validates the config. The keys and their defaults are in each jar's {@code reference.conf}. Start at {@link
 * io.ep4j.internal.config.Settings}. This package depends only on the public API and on {@code text}.
 */
@NullMarked
package io.ep4j.internal.config;

import org.jspecify.annotations.NullMarked;
