/**
 * The helpers of the contract suite. Start at {@link io.ep4j.internal.contract.harness.TestGroup}, which opens a group,
 * runs steps and checks them. {@link io.ep4j.internal.contract.harness.InputsBuilder} makes the inputs, and {@link
 * io.ep4j.internal.contract.harness.Targets} chooses the devices and networks.
 *
 * <p>This package may use the public API, the command's plain Java reference, and {@code JobSupport}. It uses none of
 * the engine's classes.
 */
@NullMarked
package io.ep4j.internal.contract.harness;

import org.jspecify.annotations.NullMarked;
