package io.ep4j.internal.programs;

import static io.ep4j.DlPack.Struct.VERSIONED;
import static io.ep4j.internal.programs.DlPackPeer.python;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.DlPack;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.LocalGroup;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

/** Tests {@link DlPack} against C++ code that is compiled with dlpack.h, and against NumPy embedded in this process. */
class DlPackTest {
    private static final String CAPSULES = """
            import ctypes as c, numpy as np, weakref
            api = c.pythonapi
            api.PyCapsule_New.restype, api.PyCapsule_GetPointer.restype = c.py_object, c.c_void_p
            names = {'VERSIONED': b'dltensor_versioned', 'LEGACY': b'dltensor'}
            used = {struct: b'used_' + name for struct, name in names.items()}
            def give(array, struct):
                capsule = c.py_object(array.__dlpack__(max_version=(1, 0) if struct == 'VERSIONED' else None))
                address = api.PyCapsule_GetPointer(capsule, names[struct])
                api.PyCapsule_SetName(capsule, used[struct])
                return address
            def get(address, struct='VERSIONED'):
                class Export:
                    def __dlpack__(self, **options):
                        return api.PyCapsule_New(c.c_void_p(address), names[struct], None)
                return np.from_dlpack(Export())
            out = 'ready'
            """;

    @BeforeAll
    static void startPeer(@TempDir Path folder) throws Exception {
        DlPackPeer.load(folder);
        assertThat(python(CAPSULES)).isEqualTo("ready");
    }

    @ParameterizedTest
    @CsvSource({
        "BF16, bfloat16",
        "FP16, float16",
        "FP32, float32",
        "FP8_E4M3, e4m3fn8",
        "INT32, int32",
        "INT64, int64",
        "UINT8, uint8"
    })
    void anExportCanBeReadByCppAndByEp4j(DataType type, String name) {
        Tensor tensor = Tensor.ofAddress(1L << 40, DeviceId.cuda(3), type, 5, 7).withStrides(1, 1L << 33);
        for (DlPack.Struct struct : DlPack.Struct.values()) {
            assertThat(DlPackPeer.consume(DlPack.export(tensor, struct), struct == VERSIONED))
                    .isEqualTo(name + "x1 on cuda:3 at 1099511627776, 5 by 1, 7 by 8589934592");
            try (DlPack back = DlPack.take(DlPack.export(tensor, struct), struct)) {
                assertThat(back.tensor()).hasToString(tensor.toString());
                assertThat(back.tensor().stride(1)).isEqualTo(1L << 33);
            }
        }
    }

    @ParameterizedTest
    @CsvSource({"0, cuda:5", "1, cuda:5", "2, cpu"})
    void theByteOffsetIsAppliedAndMissingStridesMeanRowMajor(int device, String name) {
        int deletions = DlPackPeer.deletions();
        DlPack taken = DlPack.take(DlPackPeer.produce(0, device), VERSIONED);

        assertThat(taken.tensor()).hasToString("BF16[2, 3] on " + name);
        assertThat(taken.tensor().address()).isEqualTo(4160);
        assertThat(taken.tensor().stride(0)).isEqualTo(3);
        taken.close();
        taken.close();
        assertThat(DlPackPeer.deletions()).isEqualTo(deletions + 1);
        assertThatThrownBy(taken.tensor()::address).hasMessageContaining("was freed");
    }

    @ParameterizedTest
    @CsvSource({"1, 0, is of DLPack 2", "0, 3, device of type 10"})
    void anotherVersionOrDeviceIsRejectedAndDeleted(int versionsAhead, int device, String message) {
        int deletions = DlPackPeer.deletions();

        assertThatThrownBy(() -> DlPack.take(DlPackPeer.produce(versionsAhead, device), VERSIONED))
                .hasMessageContaining(message);
        assertThat(DlPackPeer.deletions()).isEqualTo(deletions + 1);
    }

    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            value = {"np.zeros(3) | code 2 with 64 bits", "np.zeros(3, 'f')[::-1] | negative"})
    void anArrayThatIsNoTensorIsRejectedAndFreed(String array, String message) {
        assertThatThrownBy(() -> take(array, VERSIONED)).hasMessageContaining(message);
        assertThat(python("out = last()")).isEqualTo("None");
    }

    @Test
    void scalarsEmptyArraysAndReadOnlyArraysAreTaken() {
        try (DlPack scalar = take("np.array(1, 'f')", VERSIONED);
                DlPack empty = take("np.zeros((0, 4), 'i')", VERSIONED);
                DlPack constant = take("np.broadcast_to(np.zeros(4, 'f'), (2, 4))", VERSIONED)) {
            assertThat(scalar.tensor()).hasToString("FP32[1] on cpu");
            assertThat(scalar.readOnly()).isFalse();
            assertThat(empty.tensor()).hasToString("INT32[0, 4] on cpu");
            assertThat(constant.tensor().stride(0)).isZero();
            assertThat(constant.readOnly()).isTrue();
        }
    }

    @ParameterizedTest
    @EnumSource
    void numpySuppliesTheTokensAndComputesInTheWindow(DlPack.Struct struct) {
        GroupSpec spec = GroupSpec.builder()
                .experts(2)
                .topK(1)
                .hidden(2)
                .maxTokens(3)
                .rowTypes(DataType.FP32)
                .build();
        try (LocalGroup local =
                        ExpertGroup.openLocal(spec, 1, GroupOptions.defaults().withDevice(DeviceId.CPU));
                DlPack tokens = take("np.arange(12, dtype='f').reshape(3, 4)[:, 1:3]", struct);
                DlPack ids = take("np.array([[1], [0], [1]])", struct);
                DlPack weights = take("np.array([[1], [2], [3]], 'f')", struct);
                DlPack result = take("np.zeros((3, 2), 'f')", struct)) {
            ExpertGroup group = local.ranks().get(0);
            DispatchOptions byExpert = DispatchOptions.defaults().withLayout(Layout.EXPERT);
            try (Dispatched batch =
                    group.dispatch(tokens.tensor(), new Routing(ids.tensor(), weights.tensor()), byExpert)) {
                String experts = "rows = get(%d, '%s'); get(%d)[:] = 10 * rows; out = rows.tolist(); del rows"
                        .formatted(
                                DlPack.export(batch.rows().slice(0, 3), struct),
                                struct,
                                DlPack.export(batch.outputs().slice(0, 3), VERSIONED));
                assertThat(python(experts)).isEqualTo("[[5.0, 6.0], [1.0, 2.0], [9.0, 10.0]]");
                group.combine(batch, result.tensor());
            }
            assertThat(python("out = last().tolist()")).isEqualTo("[[10.0, 20.0], [100.0, 120.0], [270.0, 300.0]]");
        }
        assertThat(python("out = last()")).isEqualTo("None");
    }

    @Test
    void anExportKeepsItsBufferUntilItIsDeleted() {
        ByteBuffer buffer = ByteBuffer.allocateDirect(4).put(0, (byte) 7);
        WeakReference<ByteBuffer> weakBuffer = new WeakReference<>(buffer);
        python("kept = get(" + DlPack.export(Tensor.ofBuffer(buffer, DataType.UINT8, 4), VERSIONED) + ")");
        buffer = null;

        exportAgainAndCollect();
        assertThat(weakBuffer.get() != null).isTrue();
        assertThat(python("out = kept.tolist(); del kept")).isEqualTo("[7, 0, 0, 0]");
        exportAgainAndCollect();
        assertThat(weakBuffer.get()).isNull();
    }

    private static void exportAgainAndCollect() {
        DlPackPeer.consume(DlPack.export(Tensor.ofAddress(0, DeviceId.CPU, DataType.UINT8, 0), VERSIONED), true);
        System.gc();
    }

    /** Takes a new array, of which Python keeps only the weak reference {@code last}. */
    private static DlPack take(String array, DlPack.Struct struct) {
        String address = python("a = " + array + "; last = weakref.ref(a); out = give(a, '" + struct + "'); del a");
        return DlPack.take(Long.parseLong(address), struct);
    }
}
