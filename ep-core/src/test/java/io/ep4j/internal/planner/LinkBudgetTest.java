package io.ep4j.internal.planner;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class LinkBudgetTest {
    @ParameterizedTest(name = "{0}")
    @CsvSource({
        "eight H100s, true, 450, false, 16",
        "hosts of H100s, true, 450, true, 20",
        "hosts of H800s, true, 200, true, 12",
        "B200s, true, 900, true, 32",
        "a rate that is unknown, true, 0, false, 16",
        "one GPU a host, false, 450, true, 8",
        "no link at all, false, 450, false, 32"
    })
    void fasterLinksGetMoreSms(String cluster, boolean nvlinked, long gigabytes, boolean otherLinks, int sms) {
        assertThat(LinkBudget.sms(nvlinked, gigabytes * 1_000_000_000, otherLinks))
                .as(cluster)
                .isEqualTo(sms);
    }
}
