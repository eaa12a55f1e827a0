/**
 * All-reduce, all-gather, reduce-scatter, all-to-all, barrier and the moving of experts' weights, each as a sequence of
 * rounds. Start at {@link io.ep4j.internal.collectives.GroupCollectives}, and then {@link
 * io.ep4j.internal.collectives.CollectiveSchedule}. This package depends on the runtime package and what lies below it.
 */
@NullMarked
package io.ep4j.internal.collectives;

import org.jspecify.annotations.NullMarked;
