package io.ep4j.internal.device.memory;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.ep4j.SetupException;
import java.util.Random;
import java.util.function.IntFunction;
import org.junit.jupiter.api.Test;

/** Memory of another host of an NVLink fabric, with the driver's part played by the test. */
class HandleTest {
    private static final IntFunction<Region> NO_DESCRIPTOR = descriptor -> {
        throw new AssertionError("no descriptor comes from another host");
    };

    private final Region imported = new Region(false, 1 << 21, 4096, Region.NO_DESCRIPTOR, () -> {});
    private final byte[] fabric = new byte[Handle.FABRIC_BYTES];

    @Test
    void theFabricHandleIsMappedWhereTheOwnerIsOutOfReach() {
        new Random(1).nextBytes(fabric);
        Region opened = fromElsewhere(true).open(NO_DESCRIPTOR, handle -> {
            assertThat(handle).isEqualTo(fabric);
            return imported;
        });
        assertThat(opened).isSameAs(imported);
    }

    @Test
    void eachFailureGivesItsReason() {
        assertThatThrownBy(() -> fromElsewhere(false).open(NO_DESCRIPTOR, handle -> imported))
                .isInstanceOf(SetupException.class)
                .hasMessageContaining("fabric handle, which it could not make");
        assertThatThrownBy(() -> fromElsewhere(true).open(NO_DESCRIPTOR, handle -> {
                    throw new IllegalStateException("CUDA_ERROR_NOT_PERMITTED");
                }))
                .isInstanceOf(SetupException.class)
                .hasMessageContainingAll("fabric handle", "CUDA_ERROR_NOT_PERMITTED");
    }

    /** Returns the handle of a region that this process no longer knows. */
    private Handle fromElsewhere(boolean onFabric) {
        Region region = new Region(false, 2 << 21, 4096, Region.NO_DESCRIPTOR, () -> {});
        if (onFabric) {
            region.offerOverFabric(fabric);
        }
        byte[] exported = region.export(4096).toBytes();
        region.release();
        return Handle.parse(exported);
    }
}
