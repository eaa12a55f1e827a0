/**
 * Everything that opening a group does before a window is allocated: it gathers each rank's settings and hardware,
 * assigns GPUs, plans, and verifies the plan. All ranks reach the same plan or throw the same text. Start at {@link
 * io.ep4j.internal.preflight.Preflight}. This package may depend on {@code planner}, {@code discovery}, {@code
 * cluster}, {@code launch}, {@code rendezvous}, {@code net} and ep-api.
 */
@NullMarked
package io.ep4j.internal.preflight;

import org.jspecify.annotations.NullMarked;
