/**
 * Raw host addresses and DLPack's structs, for passing tensors to and from other libraries. Start at {@link
 * io.ep4j.internal.interop.DlManagedTensor}. This package depends on the facade's values and errors alone; ep-native
 * provides the native code as a service.
 */
@NullMarked
package io.ep4j.internal.interop;

import org.jspecify.annotations.NullMarked;
