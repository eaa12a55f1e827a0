package io.ep4j.internal.layout;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.DataType;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class CapacityTest {
    private static GroupSpec.Builder small() {
        return GroupSpec.builder().experts(10).topK(4).hidden(130).maxTokens(20);
    }

    @Test
    void aSmallGroupHasRoomForTheWorstCase() {
        Capacity capacity = new Capacity(small().layouts(Layout.values()).build(), 4, 8);

        assertThat(IntStream.range(0, 4).map(capacity::localExperts)).containsExactly(3, 3, 2, 2);
        assertThat(capacity.rows(Layout.TOKEN)).isEqualTo(4 * 20);
        assertThat(capacity.rows(Layout.EXPERT)).isEqualTo(4 * 20 * 3);
        assertThat(capacity.rows(Layout.MASKED)).isEqualTo(3 * 4 * 8);
        assertThat(capacity.paddedRows(Layout.EXPERT, 16)).isEqualTo(272);
        assertThat(capacity.maxRowLists()).isEqualTo(80);
    }

    @Test
    void aLargeGroupHasRoomForTwiceAnEvenShare() {
        GroupSpec spec = GroupSpec.builder()
                .experts(256)
                .topK(8)
                .hidden(7168)
                .maxTokens(4096)
                .build();

        assertThat(new Capacity(spec, 32, 0).rows(Layout.EXPERT)).isEqualTo(2 * 4096 * 8);
    }

    @Test
    void theSpecLimitsRowsAndLayouts() {
        Capacity capacity = new Capacity(small().maxReceivedRows(100).build(), 4, 0);

        assertThat(capacity.rows(Layout.TOKEN)).isEqualTo(80);
        assertThat(capacity.rows(Layout.EXPERT)).isEqualTo(100);
        assertThat(capacity.rows(Layout.MASKED)).isZero();
    }

    @Test
    void rowsAndRecordsArePadded() {
        Capacity capacity = new Capacity(small().build(), 4, 0);

        assertThat(capacity.pitch(DataType.BF16)).isEqualTo(272);
        assertThat(capacity.scalesPerRow(DataType.FP8_E4M3)).isEqualTo(2);
        assertThat(capacity.recordRowAt(8)).isEqualTo(128);
        assertThat(capacity.recordBytes(8, 144)).isEqualTo(384);
        assertThat(capacity.partialSumBytes(true)).isEqualTo(272 + 16);
    }
}
