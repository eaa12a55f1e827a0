package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.spi.Availability;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** The matrix leaves out a transport that cannot run. This says so, once, and in CI does not allow it. */
class AvailabilityTest {
    @ParameterizedTest
    @MethodSource("io.ep4j.internal.contract.harness.Targets#transports")
    void transportCanRun(String transport) {
        Availability availability = Targets.availability(transport);
        assumeTrue(availability.available() || "true".equals(System.getenv("CI")), availability::toString);
        assertThat(availability.available())
                .as("%s: %s", transport, availability)
                .isTrue();
    }
}
