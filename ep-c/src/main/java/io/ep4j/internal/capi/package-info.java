/**
 * The Java side of the C API. libep4j.so copies a call's arguments into a frame, and passes that to {@link
 * io.ep4j.internal.capi.CFunction}. The classes here read the structs of ep4j.h field by field, in the header's order.
 */
@NullMarked
package io.ep4j.internal.capi;

import org.jspecify.annotations.NullMarked;
