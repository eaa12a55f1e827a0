package io.ep4j.internal.operations;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import com.sun.management.ThreadMXBean;
import io.ep4j.EpException;
import java.io.ByteArrayOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.SplittableRandom;

/**
 * Gives a parser damaged copies of valid inputs. The parser must accept each one or reject it with a clear error, within
 * limits on memory and time.
 */
public final class Fuzz {
    private static final int RUNS = Integer.getInteger("fuzz.runs", 1000);
    private static final long SEED = Long.getLong("fuzz.seed", 1);

    /** All that a parser may allocate for one small input, garbage included, and its processor time. */
    private static final long MAX_BYTES = 16 << 20;

    private static final Duration MAX_TIME = Duration.ofSeconds(2);

    private static final ThreadMXBean THREADS = (ThreadMXBean) ManagementFactory.getThreadMXBean();
    private static final int[] EDGES = {
        -1, 0, 1, 255, 1 << 16, (1 << 24) - 1, 1 << 30, Integer.MAX_VALUE, Integer.MIN_VALUE
    };
    private static final List<String> SNIPPETS = List.of(
            "\n", " ", "\t", "-1", "99999999999999999999", "1e400", "null", "[", "{", "\"", ":", "\u001b[", "é");

    private Fuzz() {}

    @FunctionalInterface
    public interface Parser {
        void parse(byte[] input) throws IOException;
    }

    public static void run(List<byte[]> valid, Parser parser) throws IOException {
        for (byte[] input : valid) {
            parser.parse(input);
        }
        int rejected = 0;
        for (int run = 0; run < RUNS; run++) {
            SplittableRandom random = new SplittableRandom(SEED << 32 | run);
            byte[] input = valid.get(run % valid.size());
            for (int left = 1 + random.nextInt(4); left > 0; left--) {
                input = damage(input, random);
            }
            rejected += errorFor("run " + run + " of seed " + SEED, input, parser, MAX_BYTES, MAX_TIME)
                            .isEmpty()
                    ? 0
                    : 1;
        }
        assertThat(rejected).as("the inputs rejected").isBetween(RUNS / 10, RUNS - 1);
    }

    /** Returns the error with which an input is rejected, or an empty string if it is accepted. */
    public static String errorFor(String name, byte[] input, Parser parser, long maxBytes, Duration maxTime) {
        long bytes = THREADS.getCurrentThreadAllocatedBytes();
        long nanos = THREADS.getCurrentThreadCpuTime();
        Throwable error = catchThrowable(() -> parser.parse(input));
        assertThat(THREADS.getCurrentThreadAllocatedBytes() - bytes)
                .as("the bytes allocated for %s", name)
                .isLessThan(maxBytes);
        assertThat(Duration.ofNanos(THREADS.getCurrentThreadCpuTime() - nanos))
                .as("the time for %s", name)
                .isLessThan(maxTime);
        if (error == null) {
            return "";
        }
        if (!(error instanceof EpException || error instanceof IOException)) {
            throw new AssertionError(name + " was not rejected with a clear error", error);
        }
        String message = error instanceof EOFException ? "it is cut short" : error.getMessage();
        assertThat(message).as("the error for %s", name).isNotNull().doesNotContain("Exception");
        return error instanceof EpException && message.isEmpty() ? "an error that the peer sent" : message;
    }

    private static byte[] damage(byte[] input, SplittableRandom random) {
        int at = random.nextInt(input.length + 1);
        int rest = input.length - at;
        int from = random.nextInt(input.length + 1);
        byte[] copied = new byte[random.nextInt(Math.min(input.length - from, 200) + 1)];
        System.arraycopy(input, from, copied, 0, copied.length);
        return switch (random.nextInt(8)) {
            case 0 -> splice(input, at, rest, new byte[0]);
            case 1 -> splice(input, at, Math.min(rest, random.nextInt(40)), new byte[0]);
            case 2 -> splice(input, at, 0, copied);
            case 3 -> splice(input, at, Math.min(rest, copied.length), copied);
            case 4 ->
                splice(
                        input,
                        at,
                        Math.min(rest, 4),
                        ByteBuffer.allocate(4)
                                .putInt(EDGES[random.nextInt(EDGES.length)])
                                .array());
            case 5 ->
                splice(
                        input,
                        at,
                        Math.min(rest, random.nextInt(3)),
                        SNIPPETS.get(random.nextInt(SNIPPETS.size())).getBytes(StandardCharsets.UTF_8));
            default ->
                splice(input, at, Math.min(rest, 1), new byte[] {(byte) random.nextInt(random.nextBoolean() ? 128 : 256)
                });
        };
    }

    private static byte[] splice(byte[] input, int at, int removed, byte[] added) {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        bytes.write(input, 0, at);
        bytes.writeBytes(added);
        bytes.write(input, at + removed, input.length - at - removed);
        return bytes.toByteArray();
    }
}
