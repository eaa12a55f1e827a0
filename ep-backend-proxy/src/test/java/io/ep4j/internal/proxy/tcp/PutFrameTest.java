package io.ep4j.internal.proxy.tcp;

import static org.assertj.core.api.Assertions.assertThat;

import com.sun.management.ThreadMXBean;
import io.ep4j.internal.proxy.StagingView;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Outbox;
import java.io.EOFException;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.math.BigInteger;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.GatheringByteChannel;
import java.nio.channels.ScatteringByteChannel;
import java.util.Random;
import org.junit.jupiter.api.Test;

/** Seeded fuzzing of the frames, over a channel that splits them anywhere, against a plain model of the parser. */
class PutFrameTest {
    private static final int BYTES = 512;
    private static final int RUNS = Integer.getInteger("fuzz.runs", 5000);
    private static final ThreadMXBean THREADS = (ThreadMXBean) ManagementFactory.getThreadMXBean();

    /** The most that reading a stream may allocate, whatever its headers claim. {@link #readAll} limits its reads. */
    private static final long MAX_BYTES = 4 << 20;

    private static final long[] EDGES = {
        -1, -8, 0, 4, BYTES - 8, BYTES - 1, BYTES, BYTES + 1, 1L << 30, 1L << 32, Long.MAX_VALUE, Long.MIN_VALUE
    };

    @Test
    void acceptsAndRejectsExactlyWhatTheModelDoes() throws IOException {
        int rejected = 0;
        for (int seed = 0; seed < RUNS; seed++) {
            Random random = new Random(seed);
            ByteBuffer stream = damage(written(random), random);
            ByteBuffer expected = ByteBuffer.allocate(BYTES).order(ByteOrder.LITTLE_ENDIAN);
            boolean valid = model(stream.duplicate().order(ByteOrder.LITTLE_ENDIAN), expected);

            BufferMemory memory = new BufferMemory();
            long allocated = THREADS.getCurrentThreadAllocatedBytes();
            IOException end =
                    readAll(new PutFrameReader(new StagingView(memory)), new FragmentingChannel(stream, random));
            assertThat(THREADS.getCurrentThreadAllocatedBytes() - allocated)
                    .as("seed %d", seed)
                    .isLessThan(MAX_BYTES);
            assertThat(end).hasMessageStartingWith(valid ? "the peer closed" : "the peer sent a put of");
            assertThat(end).as("seed %d", seed).isInstanceOf(valid ? EOFException.class : ProtocolException.class);
            assertThat(memory.buffer).as("seed %d", seed).isEqualTo(expected);
            rejected += valid ? 0 : 1;
        }
        assertThat(rejected).isBetween(RUNS / 10, RUNS * 9 / 10);
    }

    /** Returns what a writer makes of some random puts, having checked it. */
    private static ByteBuffer written(Random random) throws IOException {
        BufferMemory source = new BufferMemory();
        random.ints(BYTES / 4).forEach(source.buffer::putInt);
        PutFrameWriter writer = new PutFrameWriter(new StagingView(source), 2);
        ByteBuffer stream = ByteBuffer.allocate(8 * (PutFrame.HEADER_BYTES + BYTES));
        ByteBuffer expected = ByteBuffer.allocate(stream.capacity()).order(ByteOrder.LITTLE_ENDIAN);
        FragmentingChannel channel = new FragmentingChannel(stream, random);
        for (int left = 1 + random.nextInt(8); left > 0 || writer.pending() > 0; ) {
            if (left > 0 && writer.pending() < 2) {
                int bytes = random.nextInt(3) == 0 ? 0 : random.nextInt(100);
                int from = random.nextInt(BYTES - bytes + 1);
                long to = random.nextInt(BYTES - bytes + 1);
                long signal = random.nextBoolean() ? Outbox.NO_SIGNAL : random.nextInt(BYTES / 8) * 8L;
                long value = random.nextLong();
                writer.add(from, to, bytes, signal, value);
                expected.putLong(to)
                        .putLong(bytes)
                        .putLong(signal)
                        .putLong(value)
                        .put(source.view(from, bytes));
                left--;
            }
            writer.write(channel);
        }
        assertThat(stream.flip()).isEqualTo(expected.flip());
        return stream;
    }

    private static ByteBuffer damage(ByteBuffer stream, Random random) {
        stream.order(ByteOrder.LITTLE_ENDIAN);
        return switch (random.nextInt(4)) {
            case 0 -> stream.putLong(8 * random.nextInt(3), EDGES[random.nextInt(EDGES.length)]);
            case 1 -> stream.put(random.nextInt(stream.limit()), (byte) random.nextInt());
            case 2 -> stream.limit(random.nextInt(stream.limit()));
            default -> stream;
        };
    }

    /** Lands a stream's frames, and returns whether all its headers were valid. */
    private static boolean model(ByteBuffer stream, ByteBuffer staging) {
        while (stream.remaining() >= PutFrame.HEADER_BYTES) {
            long to = stream.getLong();
            long bytes = stream.getLong();
            long signal = stream.getLong();
            long value = stream.getLong();
            if (!fits(to, bytes) || (signal != -1 && (signal % 8 != 0 || !fits(signal, 8)))) {
                return false;
            }
            long landed = 0;
            while (landed < bytes && stream.hasRemaining()) {
                staging.put((int) (to + landed++), stream.get());
            }
            if (landed == bytes && signal != -1) {
                staging.putLong((int) signal, value);
            }
        }
        return true;
    }

    private static boolean fits(long offset, long bytes) {
        BigInteger end = BigInteger.valueOf(offset).add(BigInteger.valueOf(bytes));
        return offset >= 0 && bytes >= 0 && end.compareTo(BigInteger.valueOf(BYTES)) <= 0;
    }

    private static IOException readAll(PutFrameReader reader, FragmentingChannel channel) {
        try {
            for (int read = 0; read < 100_000; read++) {
                reader.read(channel);
            }
            throw new AssertionError("the reader never reached the end");
        } catch (IOException e) {
            return e;
        }
    }

    /** Moves a random number of bytes, maybe none, in each call. */
    private record FragmentingChannel(ByteBuffer stream, Random random)
            implements ScatteringByteChannel, GatheringByteChannel {
        @Override
        public long read(ByteBuffer[] parts, int offset, int length) {
            return stream.hasRemaining() ? move(parts, offset, length, true) : -1;
        }

        @Override
        public long write(ByteBuffer[] parts, int offset, int length) {
            return move(parts, offset, length, false);
        }

        private long move(ByteBuffer[] parts, int offset, int length, boolean reading) {
            int max = Math.min(random.nextInt(150), stream.remaining());
            int moved = 0;
            for (int i = offset; i < offset + length; i++) {
                for (; moved < max && parts[i].hasRemaining(); moved++) {
                    (reading ? parts[i] : stream).put((reading ? stream : parts[i]).get());
                }
            }
            return moved;
        }

        @Override
        public long read(ByteBuffer[] parts) {
            return read(parts, 0, parts.length);
        }

        @Override
        public int read(ByteBuffer part) {
            return (int) read(new ByteBuffer[] {part});
        }

        @Override
        public long write(ByteBuffer[] parts) {
            return write(parts, 0, parts.length);
        }

        @Override
        public int write(ByteBuffer part) {
            return (int) write(new ByteBuffer[] {part});
        }

        @Override
        public boolean isOpen() {
            return true;
        }

        @Override
        public void close() {}
    }

    /** Staging that is only ever viewed. */
    private static final class BufferMemory implements Memory {
        final ByteBuffer buffer = ByteBuffer.allocateDirect(BYTES);

        @Override
        public long bytes() {
            return BYTES;
        }

        @Override
        public ByteBuffer view(long offset, int length) {
            return buffer.slice((int) offset, length);
        }

        @Override
        public long address() {
            throw new UnsupportedOperationException();
        }

        @Override
        public long hostAddress() {
            throw new UnsupportedOperationException();
        }

        @Override
        public byte[] export() {
            throw new UnsupportedOperationException();
        }

        @Override
        public void close() {}
    }
}
