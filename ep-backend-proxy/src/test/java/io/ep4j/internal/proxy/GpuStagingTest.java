package io.ep4j.internal.proxy;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Where the staging is allocated, tested on a CPU device that pretends to be a GPU. */
class GpuStagingTest {
    private static <T> T dynamicProxy(Class<T> type, InvocationHandler handler) {
        return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, handler));
    }

    /** Returns a device that is asynchronous, and whose own memory has no host address. */
    private static Device gpu() {
        Device cpu = ProxyRanks.cpu();
        return dynamicProxy(Device.class, (device, call, arguments) -> switch (call.getName()) {
            case "asynchronous" -> true;
            case "allocate" -> {
                Memory memory = (Memory) call.invoke(cpu, arguments);
                yield dynamicProxy(
                        Memory.class,
                        (self, method, values) ->
                                method.getName().equals("hostAddress") ? (Object) 0L : method.invoke(memory, values));
            }
            default -> call.invoke(cpu, arguments);
        });
    }

    @ParameterizedTest
    @CsvSource({
        "faulty, none, auto, true",
        "faulty, none, gpu, true",
        "faulty, none, host, false",
        "faulty, registration, auto, false",
        "tcp, none, auto, false"
    })
    void isOnTheGpuOfEveryRankOrOfNone(String transport, String fault, String staging, boolean onGpu) {
        String settings = "fault = " + fault + ", proxy.staging = " + staging;
        try (ProxyRanks group = new ProxyRanks(ProxyRanks.plan(transport, 1, 1), settings, GpuStagingTest::gpu)) {
            assertThat(group.connect(4096)).isEmpty();
            group.onEachRank(rank ->
                    assertThat(group.network(rank).staging().hostAddress() == 0).isEqualTo(onGpu));
        }
    }

    @Test
    void doesNotFallBackWhenTheGpuWasAskedFor() {
        try (ProxyRanks group = new ProxyRanks(
                ProxyRanks.plan("faulty", 1, 1), "fault = registration, proxy.staging = gpu", GpuStagingTest::gpu)) {
            assertThat(group.connect(4096))
                    .hasSize(2)
                    .allSatisfy(error -> assertThat(error).hasMessageContainingAll("rank 1", "the driver refused"));
        }
    }
}
