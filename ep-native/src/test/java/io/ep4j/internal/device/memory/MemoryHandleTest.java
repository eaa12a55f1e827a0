package io.ep4j.internal.device.memory;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.ep4j.SetupException;
import java.util.Random;
import java.util.function.IntFunction;
import org.junit.jupiter.api.Test;

/** Memory of another host of an NVLink fabric, with the driver's part played by the test. */
class MemoryHandleTest {
    private static final IntFunction<SharedMapping> NO_DESCRIPTOR = descriptor -> {
        throw new AssertionError("no descriptor comes from another host");
    };

    private final SharedMapping imported =
            new SharedMapping(false, 1 << 21, 4096, SharedMapping.NO_DESCRIPTOR, () -> {});
    private final byte[] fabric = new byte[MemoryHandle.FABRIC_BYTES];

    @Test
    void theFabricHandleIsMappedWhereTheOwnerIsOutOfReach() {
        new Random(1).nextBytes(fabric);
        SharedMapping opened = fromElsewhere(true).open(NO_DESCRIPTOR, handle -> {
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
    private MemoryHandle fromElsewhere(boolean onFabric) {
        SharedMapping sharedMapping = new SharedMapping(false, 2 << 21, 4096, SharedMapping.NO_DESCRIPTOR, () -> {});
        if (onFabric) {
            sharedMapping.setFabricHandle(fabric);
        }
        byte[] exported = sharedMapping.export(4096).toBytes();
        sharedMapping.release();
        return MemoryHandle.parse(exported);
    }
}
