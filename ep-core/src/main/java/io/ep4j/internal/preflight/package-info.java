/** Gathers every rank's facts before anything is allocated, so that all reach the same plan or throw the same text. */
@NullMarked
package io.ep4j.internal.preflight;

import org.jspecify.annotations.NullMarked;
