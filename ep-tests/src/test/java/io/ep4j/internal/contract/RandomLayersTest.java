package io.ep4j.internal.contract;

import static org.junit.jupiter.api.Assumptions.assumeFalse;

import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Layout;
import io.ep4j.ScaleFormat;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.SuiteJob;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.List;
import net.jqwik.api.Arbitraries;
import net.jqwik.api.Arbitrary;
import net.jqwik.api.Combinators;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import net.jqwik.api.Provide;
import net.jqwik.api.ShrinkingMode;
import net.jqwik.api.lifecycle.BeforeProperty;

/** Seeded properties: any shape, on any target, through any sequence of calls, matches the reference. */
class RandomLayersTest {
    private static final int MAX_TOKENS = 40;

    record Shape(int ranks, int experts, int topK, int hidden, DataType type, DataType idType) {}

    /**
     * One dispatch and combine.
     *
     * @param skipEvery which choices are -1
     * @param hotExperts how many experts get all the tokens
     */
    record Call(List<Integer> tokens, DispatchOptions options, boolean weighted, int skipEvery, int hotExperts) {}

    @BeforeProperty
    void needsATarget() {
        assumeFalse(Targets.runnable().isEmpty(), "none of the chosen targets can run here");
    }

    // Shrinking is off: it would repeat a hang, and its timeout, hundreds of times.
    @Property(seed = "20240229", shrinking = ShrinkingMode.OFF)
    void anySequenceOfCallsMatchesTheReference(
            @ForAll("targets") Target target, @ForAll("shapes") Shape shape, @ForAll("calls") List<Call> calls)
            throws Throwable {
        SuiteJob.run("RandomLayersTest on " + target, () -> check(target, shape, calls));
    }

    private static void check(Target target, Shape shape, List<Call> calls) {
        int ranks = target.ranksOr(shape.ranks());
        InputsBuilder inputsBuilder = InputsBuilder.ofRanks(ranks)
                .experts(shape.experts())
                .topK(shape.topK())
                .hidden(shape.hidden())
                .type(shape.type())
                .idType(shape.idType());
        var spec = TestGroup.spec(target, inputsBuilder.tokens(0).build()).maxTokens(MAX_TOKENS);
        try (TestGroup testGroup = TestGroup.open(target, spec, ranks)) {
            for (int i = 0; i < calls.size(); i++) {
                Call call = calls.get(i);
                Inputs.Stored inputs = inputsBuilder
                        .seed(i)
                        .tokens(call.tokens().stream().mapToInt(count -> count).toArray())
                        .router((token, k, drawn) ->
                                (token + k + drawn + 1) % call.skipEvery() == 0 ? -1 : drawn % call.hotExperts())
                        .build();
                boolean served = target.layouts().contains(call.options().layout());
                List<RankStep> steps = testGroup.prepare(
                        inputs, served ? call.options() : call.options().withLayout(Layout.EXPERT));
                steps.forEach(
                        step -> step.combineOptions = CombineOptions.defaults().withWeighted(call.weighted()));
                testGroup.roundTrip(steps);
            }
        }
    }

    /** Half of the tries are in one island, though few targets are. */
    @Provide
    Arbitrary<Target> targets() {
        List<Target> all = Targets.runnable();
        List<Target> local = all.stream().filter(Target::isOneIsland).toList();
        return Arbitraries.oneOf(Arbitraries.of(all), Arbitraries.of(local.isEmpty() ? all : local));
    }

    @Provide
    Arbitrary<Shape> shapes() {
        return Combinators.combine(
                        Arbitraries.integers().between(1, 9),
                        Arbitraries.integers().between(1, 40),
                        Arbitraries.integers().between(1, 12),
                        Arbitraries.oneOf(Arbitraries.integers().between(1, 600), Arbitraries.of(128, 256, 512)),
                        Arbitraries.of(DataType.BF16, DataType.FP16, DataType.FP32),
                        Arbitraries.of(DataType.INT32, DataType.INT64))
                .as(Shape::new);
    }

    @Provide
    Arbitrary<List<Call>> calls() {
        Arbitrary<Boolean> either = Arbitraries.of(true, false);
        Arbitrary<DispatchOptions> options = Combinators.combine(
                        Arbitraries.of(Layout.class),
                        Arbitraries.integers().between(1, 8),
                        either,
                        Arbitraries.of(ScaleFormat.class),
                        either)
                .as((layout, alignment, fp8, format, columnMajor) -> DispatchOptions.defaults()
                        .withLayout(layout)
                        .withExpertAlignment(alignment)
                        .withCastToFp8(fp8)
                        .withScaleFormat(format)
                        .withColumnMajorScales(columnMajor));
        return Combinators.combine(
                        Arbitraries.integers().between(0, MAX_TOKENS).list().ofSize(9),
                        options,
                        either,
                        Arbitraries.of(2, 5, 1000),
                        Arbitraries.of(1, 3, 1000, 1001))
                .as(Call::new)
                .list()
                .ofMinSize(1)
                .ofMaxSize(4);
    }
}
