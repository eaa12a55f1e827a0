package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.ep4j.BadConfigException;
import io.ep4j.Channel;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupSpec;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.Consumer;

/** One-sided puts and signals, written once for peer memory and the network. */
class ChannelsTest {
    /** An odd size, so that most parts start at an unaligned offset. */
    private static final int PART = 4099;

    @OnTargets
    void anAllGatherWorksUnchangedOnEveryTarget(Target target) {
        try (TestGroup testGroup = open(target, (long) PART * target.ranks())) {
            testGroup.run(rank -> {
                for (int round = 0; round < 4; round++) {
                    allGatherAndCheck(rank, round);
                }
                rank.check();
            });
        }
    }

    @OnTargets
    void aSignalLandsAfterAllEarlierPuts(Target target) {
        int pieces = 40;
        int bytes = pieces * PART;
        try (TestGroup testGroup = open(target, 2L * bytes)) {
            testGroup.run(rank -> {
                int previous = (rank.rank() + rank.ranks() - 1) % rank.ranks();
                Channel next = rank.channel((rank.rank() + 1) % rank.ranks());
                write(rank, 0, noise(rank.rank(), bytes));
                for (long offset = 0; offset < bytes; offset += PART) {
                    next.put(bytes + offset, offset, PART);
                }
                next.put(0, 0, 0);
                next.signal();
                rank.channel(previous).await();
                assertHolds(rank, bytes, noise(previous, bytes));
            });
        }
    }

    @OnTargets
    void aFlushedSourceMayBeOverwritten(Target target) {
        int bytes = 1 << 20;
        int rounds = 4;
        int last = target.ranks() - 1;
        try (TestGroup testGroup = open(target, (long) rounds * bytes)) {
            testGroup.run(rank -> {
                for (int round = 0; round < rounds && rank.rank() == 0; round++) {
                    write(rank, 0, noise(round, bytes));
                    rank.channel(last).putWithSignal((long) round * bytes, 0, bytes);
                    rank.channel(last).flush();
                }
                // Signals are counted, so each await takes one of them however late it comes.
                for (int round = 0; round < rounds && rank.rank() == last; round++) {
                    rank.channel(0).await();
                    assertHolds(rank, (long) round * bytes, noise(round, bytes));
                }
            });
        }
    }

    @OnTargets
    void aRankHasAChannelToItself(Target target) {
        try (TestGroup testGroup = open(target, 2 * PART)) {
            testGroup.run(rank -> {
                Channel self = rank.channel(rank.rank());
                assertThat(self.peer()).isEqualTo(rank.rank());
                write(rank, 0, noise(rank.rank(), PART));
                self.putWithSignal(PART, 0, PART);
                self.await();
                assertHolds(rank, PART, noise(rank.rank(), PART));
            });
        }
    }

    @OnTargets
    void aRangeOutsideTheWindowIsRejectedAndTheChannelStillWorks(Target target) {
        long size = (long) PART * target.ranks();
        try (TestGroup testGroup = open(target, size)) {
            ExpertGroup first = testGroup.ranks().get(testGroup.firstLocalRank());
            Channel channel = first.channel(target.ranks() - 1);
            for (long[] put : new long[][] {
                {size - 7, 0, 8}, {0, size - 7, 8}, {-1, 0, 8}, {0, -1, 8}, {0, 0, -1}, {Long.MAX_VALUE, 0, 8}
            }) {
                assertThatThrownBy(() -> channel.putWithSignal(put[0], put[1], put[2]))
                        .hasMessageContaining(Long.toString(size));
            }
            assertThatThrownBy(() -> first.channel(target.ranks())).hasMessageContaining("rank");
            testGroup.run(rank -> allGatherAndCheck(rank, 0));
        }
    }

    @OnTargets
    void channelsWorkBetweenADispatchAndItsCombine(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        try (TestGroup testGroup = open(target, (long) PART * target.ranks())) {
            List<RankStep> steps = testGroup.prepare(inputs, DispatchOptions.defaults());
            testGroup.runOnEach(steps, step -> {
                step.dispatch();
                allGatherAndCheck(step.group, 0);
                step.checkDispatchAndRunExperts();
                step.combine();
                allGatherAndCheck(step.group, 1);
                step.checkCombine();
            });
        }
    }

    /** test_device_header.py runs kernels on this address. A job's network sends only when drained, and so cannot. */
    @OnTargets(threadsOnly = true)
    void onlyASpecWithKernelChannelsGivesTheirAddress(Target target) {
        assertThatThrownBy(() -> GroupSpec.builder().kernelChannels(true).build())
                .isInstanceOf(BadConfigException.class)
                .hasMessageContaining("channelBytes");
        try (TestGroup testGroup = open(target, PART)) {
            testGroup.run(rank -> assertThatThrownBy(rank::kernelChannelsAddress)
                    .isInstanceOf(IllegalStateException.class)
                    .hasMessageContaining("kernelChannels"));
        }
        GroupSpec.Builder spec = GroupSpec.builder().channelBytes(PART).kernelChannels(true);
        try (TestGroup testGroup = TestGroup.open(target, spec, target.ranks())) {
            testGroup.run(rank -> {
                HostTensor channels = HostTensor.download(
                        rank,
                        Tensor.ofAddress(
                                rank.kernelChannelsAddress(), rank.device().id(), DataType.UINT8, 32));
                assertThat(channels.bytes().getLong(0)).isEqualTo(rank.rank());
                assertThat(channels.bytes().getLong(8)).isEqualTo(rank.ranks());
                assertThat(channels.bytes().getLong(16)).isEqualTo(rank.window().address());
                assertThat(channels.bytes().getLong(24)).isEqualTo(PART);
            });
        }
    }

    private static void allGatherAndCheck(ExpertGroup rank, int round) {
        long mine = (long) rank.rank() * PART;
        write(rank, mine, noise(100 * round + rank.rank(), PART));
        forEachPeer(rank, channel -> channel.putWithSignal(mine, mine, PART));
        forEachPeer(rank, Channel::await);
        for (int source = 0; source < rank.ranks(); source++) {
            assertHolds(rank, (long) source * PART, noise(100 * round + source, PART));
        }
        // Nobody may start the next round until everybody has read this one.
        forEachPeer(rank, Channel::signal);
        forEachPeer(rank, Channel::await);
    }

    private static void forEachPeer(ExpertGroup rank, Consumer<Channel> action) {
        for (int peer = 0; peer < rank.ranks(); peer++) {
            if (peer != rank.rank()) {
                action.accept(rank.channel(peer));
            }
        }
    }

    private static TestGroup open(Target target, long windowBytes) {
        return TestGroup.open(
                target,
                TestGroup.spec(target, InputsBuilder.forTarget(target).build()).channelBytes(windowBytes),
                target.ranks());
    }

    private static HostTensor noise(long seed, int bytes) {
        byte[] values = new byte[bytes];
        new SplittableRandom(seed).nextBytes(values);
        HostTensor tensor = HostTensor.zeros(DataType.UINT8, bytes);
        tensor.bytes().put(values);
        return tensor;
    }

    private static void write(ExpertGroup rank, long offset, HostTensor bytes) {
        rank.copy(bytes.view(), rank.window().slice(offset, offset + bytes.elements()));
    }

    private static void assertHolds(ExpertGroup rank, long offset, HostTensor expected) {
        HostTensor actual = HostTensor.download(rank, rank.window().slice(offset, offset + expected.elements()));
        assertThat(actual.bytes().mismatch(expected.bytes()))
                .as("the first wrong byte after offset %d on rank %d", offset, rank.rank())
                .isEqualTo(-1);
    }
}
