package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.reference.RandomInputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.List;

/** Offsets past 2^31 bytes, in the caller's tensors and in the windows. */
class LargeOffsetsTest {
    private static final int HIDDEN = 1 << 18;

    /** Row 4096 starts at 2^31 bytes. */
    private static final int TOKENS = 4100;

    private static final int[] CHECKED = {0, 4095, 4096, TOKENS - 1};

    /** Rank 0's tokens overlap in memory, each starting this many channels after the one before, to keep them small. */
    private static final int SHIFT = 8;

    @OnTargets(heavy = true)
    void callersRowsMayLieGigabytesApart(Target target) {
        Inputs.Stored inputs =
                InputsBuilder.ofRanks(target.ranksOr(2)).tokens(6, 1).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> steps = testGroup.prepare(inputs, DispatchOptions.defaults());

            long stride = 1L << 28;
            testGroup.onRank(steps, 0, first -> {
                first.tokens = first.copyWithStrides(first.tokens, 0, stride, 1);
                first.result = first.copyWithStrides(first.result, 0, stride, 1);
            });
            for (DispatchOptions options : testGroup.allVariants()) {
                steps.forEach(step -> step.options = options);
                testGroup.roundTrip(steps);
            }
        }
    }

    /** Rank 0 sends over 2 GiB to rank 1, which returns a few of the rows. */
    @OnTargets(heavy = true, hugeRecords = true)
    void aBatchMayPass2GiB(Target target) {
        GroupSpec.Builder spec = GroupSpec.builder()
                .experts(2)
                .topK(1)
                .hidden(HIDDEN)
                .maxTokens(TOKENS)
                .maxReceivedRows(TOKENS)
                .rowTypes(DataType.BF16)
                .layouts(Layout.TOKEN);
        HostTensor source = RandomInputs.fill(HostTensor.zeros(DataType.BF16, HIDDEN + SHIFT * TOKENS), 1);
        GroupOptions patient = target.options(2).with("timeout", target.isGpu() ? "10s" : "120s");
        try (TestGroup testGroup = TestGroup.open(target, spec, 2, patient)) {
            List<Tensor[]> arguments = testGroup.map(rank -> {
                int count = rank.rank() == 0 ? TOKENS : 0;
                HostTensor ids = HostTensor.zeros(DataType.INT32, count, 1);
                for (int token = 0; token < count; token++) {
                    ids.setLong(token, 1);
                }
                Tensor flat = source.upload(rank);
                return new Tensor[] {
                    Tensor.ofAddress(flat.address(), flat.device(), DataType.BF16, count, HIDDEN)
                            .withStrides(SHIFT, 1),
                    ids.upload(rank),
                    rank.allocate(DataType.FP32, count, 1),
                    rank.allocate(DataType.BF16, count, HIDDEN)
                };
            });
            testGroup.run(rank -> {
                Tensor[] own = arguments.get(rank.rank());
                try (Dispatched batch = rank.dispatch(own[0], new Routing(own[1], own[2]))) {
                    assertThat(batch.rowCount()).isEqualTo(rank.rank() * TOKENS);
                    for (int row : rank.rank() == 1 ? CHECKED : new int[0]) {
                        HostTensor got = HostTensor.download(rank, batch.rows().slice(row, row + 1));
                        assertIsToken(got, source, row);
                        rank.copy(got.view(), batch.outputs().slice(row, row + 1));
                    }
                    rank.combine(batch, own[3]);
                }
                for (int row : rank.rank() == 0 ? CHECKED : new int[0]) {
                    assertIsToken(HostTensor.download(rank, own[3].slice(row, row + 1)), source, row);
                }
            });
        }
    }

    private static void assertIsToken(HostTensor row, HostTensor source, int token) {
        assertThat(row.bytes()
                        .mismatch(source.slice(SHIFT * token, SHIFT * token + HIDDEN)
                                .bytes()))
                .as("the first wrong byte of token %d", token)
                .isEqualTo(-1);
    }
}
