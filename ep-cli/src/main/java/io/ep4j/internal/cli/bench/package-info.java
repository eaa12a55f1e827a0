/**
 * {@code ep bench}: times dispatch and combine beside a plain copy, and checks what it times. Start at {@link
 * io.ep4j.internal.cli.bench.BenchCommand}.
 */
@NullMarked
package io.ep4j.internal.cli.bench;

import org.jspecify.annotations.NullMarked;
