/**
 * The contract suite: each behaviour of the facade, stated once and run over a matrix of devices, paths, transports and
 * hosts against the plain reference. Start at {@link io.ep4j.internal.contract.harness.OnTargets}.
 */
@NullMarked
package io.ep4j.internal.contract;

import org.jspecify.annotations.NullMarked;
