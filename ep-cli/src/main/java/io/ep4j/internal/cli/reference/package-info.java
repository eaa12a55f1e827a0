/**
 * What dispatch and combine must give, in plain Java that shares no code with the library. {@code ep run}, {@code ep
 * bench} and the contract suite check against it. Start at {@link io.ep4j.internal.cli.reference.ExpectedBatch} and
 * {@link io.ep4j.internal.cli.reference.ExpectedSum}.
 */
@NullMarked
package io.ep4j.internal.cli.reference;

import org.jspecify.annotations.NullMarked;
