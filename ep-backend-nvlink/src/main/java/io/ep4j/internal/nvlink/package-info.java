/**
 * The built-in peer-memory backend, {@link io.ep4j.internal.nvlink.NvlinkBackend}. This package depends only on the
 * public packages of ep-api.
 */
@NullMarked
package io.ep4j.internal.nvlink;

import org.jspecify.annotations.NullMarked;
