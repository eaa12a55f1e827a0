package io.ep4j.internal.capi;

import io.ep4j.BadConfigException;
import io.ep4j.GroupOptions;
import io.ep4j.SetupException;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.discovery.Environment;
import io.ep4j.spi.Rendezvous;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * A rendezvous over the caller's all-gather, in which all ranks bring the same number of bytes. The ranks first gather
 * their messages' lengths, and then the messages, padded to the longest.
 */
final class CallerRendezvous implements Rendezvous {
    /** The fields of an {@code ep4j_options} that describe the all-gather. */
    record Function(long address, long context, int rank, int ranks) {
        Function {
            if (rank < 0 || rank >= ranks) {
                throw new BadConfigException("the options make this rank " + rank + " of " + ranks
                        + "; with all_gather, set ranks to 1 or more, and count the rank from 0");
            }
        }
    }

    private final Function function;
    private final int rank;
    private final int ranks;
    private final Duration timeout;
    private volatile boolean closed;

    CallerRendezvous(Function function, GroupOptions options) {
        this.function = function;
        rank = function.rank();
        ranks = function.ranks();
        // The group reports a bad config itself, and needs this rendezvous to tell the other ranks.
        timeout = Settings.loadIgnoringErrors(options, Environment.current().variables())
                .getDuration("rendezvous.timeout");
    }

    @Override
    public int rank() {
        return rank;
    }

    @Override
    public int ranks() {
        return ranks;
    }

    @Override
    public List<byte[]> allGather(byte[] mine) {
        int[] lengths = new int[ranks];
        ByteBuffer.wrap(gather(
                        ByteBuffer.allocate(Integer.BYTES).putInt(mine.length).array()))
                .asIntBuffer()
                .get(lengths);
        if (Arrays.stream(lengths).anyMatch(length -> length < 0 || length > Integer.MAX_VALUE / 2 / ranks)) {
            throw wrongBytes();
        }
        int longest = Arrays.stream(lengths).max().orElseThrow();
        byte[] all = longest == 0 ? mine : gather(Arrays.copyOf(mine, longest));
        List<byte[]> messages = new ArrayList<>();
        for (int peer = 0; peer < ranks; peer++) {
            messages.add(Arrays.copyOfRange(all, peer * longest, peer * longest + lengths[peer]));
        }
        return messages;
    }

    /** The caller may free its context once the group has closed. */
    @Override
    public void close() {
        closed = true;
    }

    private byte[] gather(byte[] mine) {
        if (closed) {
            throw new SetupException("rank " + rank + ": the group is closed");
        }
        byte[] all = new byte[Math.multiplyExact(mine.length, ranks)];
        int status = Natives.allGather(function.address(), function.context(), mine, all, timeout.toMillis() / 1e3);
        if (status != 0) {
            throw new SetupException("rank " + rank + ": the options' all_gather returned " + status
                    + "; check that every rank is running, and makes the same call");
        }
        if (!Arrays.equals(mine, 0, mine.length, all, rank * mine.length, (rank + 1) * mine.length)) {
            throw wrongBytes();
        }
        return all;
    }

    private SetupException wrongBytes() {
        return new SetupException("rank " + rank + ": the options' all_gather gave other bytes than the ranks brought;"
                + " it must put each rank's bytes at that rank's position, and serve one group at a time");
    }
}
