/**
 * The network backend {@code ibgda}, in which the GPU drives the NIC itself through NVSHMEM.
 *
 * <p>Start at {@link io.ep4j.internal.ibgda.IbgdaBackend}. {@link io.ep4j.internal.ibgda.NvshmemStartup} starts
 * NVSHMEM, and {@link io.ep4j.internal.ibgda.IbgdaNetwork} launches the <em>drain kernel</em>, which hands the puts of
 * an outbox to NVSHMEM's device API. {@link io.ep4j.internal.ibgda.DrainModule} compiles that kernel on the user's
 * machine.
 *
 * <p>This package reaches the GPU only through the SPI, and NVSHMEM only through its own bindings. It may use ep-api,
 * and ep-core's {@code net}, {@code natives} and {@code concurrent}.
 */
@NullMarked
package io.ep4j.internal.ibgda;

import org.jspecify.annotations.NullMarked;
