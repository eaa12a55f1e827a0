/**
 * The ways to native code from a module that has none: loading the other modules' libraries, raw host memory, and
 * DLPack's structs. It depends on nothing of ep4j but the facade's values and errors.
 */
@NullMarked
package io.ep4j.internal.natives;

import org.jspecify.annotations.NullMarked;
