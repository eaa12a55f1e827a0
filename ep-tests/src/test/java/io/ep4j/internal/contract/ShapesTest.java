package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.DispatchOptions;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;

/** Any number of ranks, tokens, experts and channels. */
class ShapesTest {
    @OnTargets
    void raggedBatch(Target target) {
        TestGroup.checkAllVariants(target, InputsBuilder.forTarget(target).build());
    }

    @OnTargets
    void oneRank(Target target) {
        TestGroup.checkAllVariants(target, InputsBuilder.ofRanks(1).build());
    }

    @OnTargets
    void threeRanks(Target target) {
        TestGroup.checkAllVariants(target, InputsBuilder.ofRanks(3).build());
    }

    @OnTargets
    void fiveRanks(Target target) {
        TestGroup.checkAllVariants(target, InputsBuilder.ofRanks(5).build());
    }

    @OnTargets
    void sevenRanks(Target target) {
        TestGroup.checkAllVariants(target, InputsBuilder.ofRanks(7).build());
    }

    @OnTargets
    void twentyFourRanksWith256Experts(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.ofRanks(24)
                        .experts(256)
                        .topK(8)
                        .hidden(64)
                        .tokens(6, 3)
                        .build());
    }

    @OnTargets
    void oneToken(Target target) {
        TestGroup.checkAllVariants(
                target, InputsBuilder.forTarget(target).tokens(1).build());
    }

    @OnTargets
    void tokenCountsAround64(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target).hidden(40).tokens(63, 65, 64).build());
    }

    @OnTargets
    void moreTokensThanABlockHasThreads(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.ofRanks(target.ranksOr(3))
                        .experts(4)
                        .hidden(16)
                        .tokens(2500, 1025, 7)
                        .build());
    }

    @OnTargets
    void someRanksWithNoTokens(Target target) {
        TestGroup.checkAllVariants(
                target, InputsBuilder.forTarget(target).tokens(0, 9, 0).build());
    }

    @OnTargets
    void allRanksWithNoTokens(Target target) {
        TestGroup.checkAllVariants(
                target, InputsBuilder.forTarget(target).tokens(0).build());
    }

    @OnTargets
    void fewerExpertsThanRanks(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target).experts(target.ranks() / 2).build());
    }

    @OnTargets
    void expertsPast1024(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target)
                        .experts(1025)
                        .topK(8)
                        .hidden(24)
                        .tokens(9, 4)
                        .router((token, k, drawn) -> k == token ? 1024 : drawn)
                        .build());
    }

    @OnTargets
    void top1(Target target) {
        TestGroup.checkAllVariants(
                target, InputsBuilder.forTarget(target).topK(1).build());
    }

    @OnTargets
    void top40(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target)
                        .experts(100)
                        .topK(40)
                        .hidden(48)
                        .tokens(7, 3)
                        .build());
    }

    @OnTargets
    void hidden1536(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target).hidden(1536).tokens(5, 2).build());
    }

    @OnTargets
    void hidden3584(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target).hidden(3584).tokens(3, 2).build());
    }

    @OnTargets
    void hidden7168(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target).hidden(7168).tokens(2, 1).build());
    }

    @OnTargets
    void oddHidden(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target).hidden(1031).tokens(5, 2).build());
    }

    @OnTargets
    void hidden1(Target target) {
        TestGroup.checkAllVariants(
                target, InputsBuilder.forTarget(target).hidden(1).build());
    }

    @OnTargets
    void smallBatchesAfterALargeOneSeeNoneOfIt(Target target) {
        InputsBuilder inputsBuilder = InputsBuilder.forTarget(target).hidden(136);
        Inputs.Stored large = inputsBuilder.tokens(40).build();
        try (TestGroup testGroup = TestGroup.open(target, large)) {
            for (DispatchOptions options : testGroup.allVariants()) {
                // The low-latency protocol has two inboxes, so two small batches are needed to reuse the large one's.
                testGroup.roundTrip(large, options);
                testGroup.roundTrip(inputsBuilder.tokens(2, 0).seed(1).build(), options);
                testGroup.roundTrip(inputsBuilder.tokens(0, 1).seed(2).build(), options);
            }
        }
    }

    @OnTargets
    void theFirstRanksOwnOneExpertMore(Target target) {
        int ranks = target.ranksOr(4);
        int larger = ranks / 2;
        try (TestGroup testGroup = TestGroup.open(
                target, InputsBuilder.ofRanks(ranks).experts(2 * ranks + larger).build())) {
            testGroup.run(rank -> {
                assertThat(rank.firstExpert()).isEqualTo(2 * rank.rank() + Math.min(rank.rank(), larger));
                assertThat(rank.localExperts()).isEqualTo(rank.rank() < larger ? 3 : 2);
            });
        }
    }
}
