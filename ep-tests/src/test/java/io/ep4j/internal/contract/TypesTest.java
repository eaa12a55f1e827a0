package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.ScaleFormat;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.cli.tensor.SmallFloat;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.List;

/** The types of rows and outputs, the FP8 cast, and the forms of its scales. */
class TypesTest {
    private static final List<DataType> WIDE = List.of(DataType.BF16, DataType.FP16, DataType.FP32);

    /** Five blocks, the last of them short: one more than a packed scale holds. */
    private static final int FIVE_BLOCKS = 4 * 128 + 24;

    @OnTargets
    void fp16Rows(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target).type(DataType.FP16).hidden(203).build());
    }

    @OnTargets
    void fp32Rows(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target).type(DataType.FP32).hidden(203).build());
    }

    @OnTargets
    void oneGroupTakesEveryRowTypeWithAnyOutputType(Target target) {
        InputsBuilder inputsBuilder = InputsBuilder.forTarget(target).tokens(4, 3);
        for (DataType outputType : WIDE) {
            var spec = TestGroup.spec(target, inputsBuilder.build())
                    .rowTypes(WIDE.toArray(DataType[]::new))
                    .outputType(outputType);
            try (TestGroup testGroup = TestGroup.open(target, spec, target.ranks())) {
                for (DataType type : WIDE) {
                    testGroup
                            .layoutVariants()
                            .forEach(options ->
                                    testGroup.roundTrip(inputsBuilder.type(type).build(), options));
                }
            }
        }
    }

    @OnTargets
    void everyScaleFormatInBothOrders(Target target) {
        Inputs.Stored inputs =
                InputsBuilder.forTarget(target).hidden(FIVE_BLOCKS).tokens(5, 2).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (DispatchOptions layout : testGroup.layoutVariants()) {
                List<RankStep> steps = testGroup.prepare(inputs, layout);
                for (ScaleFormat format : ScaleFormat.values()) {
                    for (boolean columnMajor : new boolean[] {false, true}) {
                        DispatchOptions options = layout.withCastToFp8(true)
                                .withScaleFormat(format)
                                .withColumnMajorScales(columnMajor);
                        steps.forEach(step -> step.options = options);
                        testGroup.runOnEach(steps, RankStep::dispatch);
                        steps.forEach(step -> assertForm(step.batch.scales(), options));
                        testGroup.runOnEach(steps, RankStep::checkDispatchAndRunExperts);
                        testGroup.runOnEach(steps, RankStep::combine);
                        testGroup.runOnEach(steps, RankStep::checkCombine);
                    }
                }
            }
        }
    }

    private static void assertForm(Tensor scales, DispatchOptions options) {
        int last = scales.dimensions() - 1;
        boolean packed = options.scaleFormat() == ScaleFormat.PACKED_UE8M0;
        assertThat(scales.type()).isEqualTo(packed ? DataType.INT32 : DataType.FP32);
        assertThat(scales.size(last)).isEqualTo(packed ? 2 : 5);
        assertThat(scales.stride(options.columnMajorScales() ? last - 1 : last)).isEqualTo(1);
        if (options.columnMajorScales()) {
            assertThat(scales.address() % 16).isZero();
            assertThat(scales.stride(last) * scales.type().bytes() % 16).isZero();
        }
    }

    @OnTargets
    void callersFp8RowsArriveWithTheirScalesInAnyOrder(Target target) {
        InputsBuilder inputsBuilder =
                InputsBuilder.forTarget(target).hidden(FIVE_BLOCKS).tokens(5, 2);
        try (TestGroup testGroup =
                TestGroup.open(target, inputsBuilder.fp8(ScaleFormat.FP32).build())) {
            for (ScaleFormat format : List.of(ScaleFormat.FP32, ScaleFormat.PACKED_UE8M0)) {
                Inputs.Stored inputs = inputsBuilder.fp8(format).build();
                for (DispatchOptions layout : testGroup.layoutVariants()) {
                    List<RankStep> steps = testGroup.roundTrip(inputs, layout.withScaleFormat(format));
                    testGroup.runOnEach(steps, step -> {
                        step.tokens = step.tokens.withScales(step.copyWithStrides(step.tokens.scales(), 0, 1, 8));
                        step.options = step.options.withColumnMajorScales(true);
                    });
                    testGroup.roundTrip(steps);
                }
            }
        }
    }

    @OnTargets
    void anAllZeroRowGetsTheSmallestScale(Target target) {
        Inputs.Stored inputs =
                InputsBuilder.forTarget(target).router((token, k, drawn) -> 0).build();
        inputs.parts().get(0).tokens().row(0).fill((byte) 0);
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (DispatchOptions layout : testGroup.layoutVariants()) {
                testGroup.onRank(testGroup.roundTrip(inputs, layout.withCastToFp8(true)), 0, step -> {
                    var hostRow = step.hostBatch.row(0);
                    assertThat(hostRow.values().floats()).containsOnly(0f);
                    assertThat(hostRow.scales().floats()).containsOnly(1e-4f / 448);
                });
            }
        }
    }

    @OnTargets
    void nanAndInfinityAffectOnlyTheirOwnScaleBlock(Target target) {
        for (DataType type : WIDE) {
            Inputs.Stored inputs = InputsBuilder.forTarget(target)
                    .type(type)
                    .hidden(FIVE_BLOCKS)
                    .tokens(3)
                    .build();
            HostTensor tokens = inputs.parts().get(0).tokens();
            tokens.row(0).setFloat(127, Float.NaN);
            tokens.row(1).setFloat(128, Float.POSITIVE_INFINITY);
            tokens.row(2).setFloat(FIVE_BLOCKS - 1, Float.NEGATIVE_INFINITY);
            try (TestGroup testGroup = TestGroup.open(target, inputs)) {
                testGroup.allVariants().forEach(options -> testGroup.roundTrip(inputs, options));
                testGroup.roundTrip(
                        inputs,
                        DispatchOptions.defaults().withCastToFp8(true).withScaleFormat(ScaleFormat.PACKED_UE8M0));
            }
        }
    }

    /** With 448 in each block the scale is 1, so the values are cast as they are: each FP8 value, and each tie. */
    @OnTargets
    void theCastRoundsToNearestEvenAtEveryBoundary(Target target) {
        Inputs.Stored inputs = InputsBuilder.ofRanks(target.ranksOr(2))
                .type(DataType.FP32)
                .hidden(128)
                .tokens(126, 0)
                .build();
        for (int code = 0; code < 126; code++) {
            float below = SmallFloat.E4M3.decode(code);
            float tie = (below + SmallFloat.E4M3.decode(code + 1)) / 2;
            float[] values = {below, tie, Math.nextDown(tie), Math.nextUp(tie), Float.MIN_VALUE, 448};
            HostTensor row = inputs.parts().get(0).tokens().row(code);
            for (int i = 0; i < 128; i++) {
                row.setFloat(i, i % 12 < 6 ? values[i % 6] : -values[i % 6]);
            }
        }
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (ScaleFormat format : ScaleFormat.values()) {
                testGroup.roundTrip(
                        inputs, DispatchOptions.defaults().withCastToFp8(true).withScaleFormat(format));
            }
        }
    }

    @OnTargets
    void theCastTakesTinyAndHugeBlocks(Target target) {
        Inputs.Stored inputs =
                InputsBuilder.ofRanks(target.ranksOr(2)).tokens(24, 0).build();
        for (int token = 0; token < 24; token++) {
            HostTensor row = inputs.parts().get(0).tokens().row(token);
            for (int i = 0; i < row.elements(); i++) {
                row.setFloat(i, Math.scalb(row.getFloat(i), 10 * token - 130));
            }
        }
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (ScaleFormat format : ScaleFormat.values()) {
                testGroup.roundTrip(
                        inputs, DispatchOptions.defaults().withCastToFp8(true).withScaleFormat(format));
            }
        }
    }
}
