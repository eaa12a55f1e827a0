/** Requires only the API. The engine, the devices and the backends are found as services. */
module org.example.moe {
    requires io.ep4j;
}
