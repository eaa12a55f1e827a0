package io.ep4j.internal.proxy;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.ep4j.internal.proxy.ucx.UcxProvider;
import io.ep4j.spi.Availability;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;

/** Over UCX's own TCP on loopback, with a put spread over two endpoints as on a bond. */
class UcxTransportTest extends TransportContract {
    @BeforeEach
    void needsUcx() {
        Availability ucx = new UcxProvider().probe();
        assumeTrue(ucx.available() || "true".equals(System.getenv("CI")), ucx::toString);
        assertThat(ucx).isEqualTo(Availability.yes());
    }

    @Override
    String transport() {
        return "ucx";
    }

    /**
     * UCX cannot tell a close from a failure, so it may report that one link. The watchdog finds that it is no fault,
     * which WatchdogTest and DepartureTest check.
     */
    @Override
    void assertReportsAfterOrderlyClose(List<String> reports) {
        assertThat(reports).hasSizeLessThan(2).allMatch(report -> report.startsWith("the ucx link between rank 1 "));
    }

    @Override
    String settings() {
        return "proxy.ucx.queue-pairs = 2";
    }
}
