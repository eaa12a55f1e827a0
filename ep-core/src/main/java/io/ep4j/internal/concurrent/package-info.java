/** Threads and polling, for every module. It depends on nothing else of ep4j. */
@NullMarked
package io.ep4j.internal.concurrent;

import org.jspecify.annotations.NullMarked;
