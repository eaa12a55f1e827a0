/**
 * The reference: what dispatch and combine must return, computed in plain Java that shares no code with the library.
 * {@code ep run}, {@code ep bench} and the contract suite check results against it. Start at {@link
 * io.ep4j.internal.cli.reference.ExpectedBatch} and {@link io.ep4j.internal.cli.reference.ExpectedSum}. This package
 * may depend only on the public API and on the package {@code tensor}.
 */
@NullMarked
package io.ep4j.internal.cli.reference;

import org.jspecify.annotations.NullMarked;
