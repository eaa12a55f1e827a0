/** The package net. */
@NullMarked
package io.ep4j.internal.net;

import org.jspecify.annotations.NullMarked;
