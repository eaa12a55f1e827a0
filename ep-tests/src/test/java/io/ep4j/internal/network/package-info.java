/** The proxy on networks that the tests build: namespaces, a VM with RDMA, and a transport from another jar. */
@NullMarked
package io.ep4j.internal.network;

import org.jspecify.annotations.NullMarked;
