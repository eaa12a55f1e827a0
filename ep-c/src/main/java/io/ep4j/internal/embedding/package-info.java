/** The Java side of the private JVM in libep4j.so: what it takes to run inside a C or Python program. */
@NullMarked
package io.ep4j.internal.embedding;

import org.jspecify.annotations.NullMarked;
