/**
 * What a jar implements to add a device, a backend or a transport; {@link java.util.ServiceLoader} finds them. Start at
 * {@link io.ep4j.spi.DeviceProvider} or {@link io.ep4j.spi.Backend}.
 */
@NullMarked
package io.ep4j.spi;

import org.jspecify.annotations.NullMarked;
