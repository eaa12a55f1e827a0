/**
 * Immutable values that describe a cluster's GPUs and NICs, and the plan that a group follows on them. Start at {@link
 * io.ep4j.topology.Plan}. This package depends on no other public package, apart from the annotation {@link
 * io.ep4j.LibraryMade}.
 */
@NullMarked
package io.ep4j.topology;

import org.jspecify.annotations.NullMarked;
