/** Loads the JNI libraries that the device and backend jars carry. This package depends on the SPI alone. */
@NullMarked
package io.ep4j.internal.natives;

import org.jspecify.annotations.NullMarked;
