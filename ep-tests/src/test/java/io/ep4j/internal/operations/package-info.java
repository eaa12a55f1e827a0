/**
 * Tests of what production use demands: documented limits, damaged input, unauthenticated connections, containers and
 * profilers. Each test class stands alone, and may use any module.
 */
@NullMarked
package io.ep4j.internal.operations;

import org.jspecify.annotations.NullMarked;
