/** The network backend {@code ibgda}, in which the GPU drives the NIC through NVSHMEM. */
module io.ep4j.backend.ibgda {
    requires io.ep4j;
    requires io.ep4j.core;
    requires org.bytedeco.javacpp;
    requires org.slf4j;

    // RecordCodec reads this package's records by reflection.
    opens io.ep4j.internal.ibgda to
            io.ep4j.core;

    provides io.ep4j.spi.Backend with
            io.ep4j.internal.ibgda.IbgdaBackend;
}
