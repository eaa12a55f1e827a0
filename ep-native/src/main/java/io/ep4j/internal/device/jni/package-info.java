/** The JavaCPP bindings of src/main/native. Using a class loads its library. Depends on JavaCPP alone. */
@NullMarked
package io.ep4j.internal.device.jni;

import org.jspecify.annotations.NullMarked;
