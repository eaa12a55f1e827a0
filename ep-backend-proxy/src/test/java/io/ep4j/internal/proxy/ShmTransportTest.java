package io.ep4j.internal.proxy;

class ShmTransportTest extends TransportContract {
    @Override
    String transport() {
        return "shm";
    }
}
