/**
 * What the contract suite runs on and with: {@link io.ep4j.internal.contract.harness.Targets} picks where, {@link
 * io.ep4j.internal.contract.harness.InputsBuilder} makes inputs, and {@link io.ep4j.internal.contract.harness.TestGroup} runs them.
 */
@NullMarked
package io.ep4j.internal.contract.harness;

import org.jspecify.annotations.NullMarked;
