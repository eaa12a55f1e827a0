package io.ep4j.internal.rendezvous;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.internal.net.Frames;
import io.ep4j.internal.operations.Fuzz;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;

/** The rendezvous's frames, under the fuzzer that this module has. */
class FramesTest {
    @Test
    void damagedRepliesAreReadOrRefused() throws IOException {
        List<byte[]> replies = List.of(
                Frames.pack(List.of(new byte[3], new byte[0], new byte[40])),
                Frames.pack(List.of(new byte[3], new byte[300_000], new byte[40])));
        Fuzz.run(replies, reply -> assertThat(Frames.unpack(reply, 3)).hasSize(3));
        ByteArrayOutputStream framed = new ByteArrayOutputStream();
        Frames.write(framed, replies.get(0));
        Fuzz.run(
                List.of(framed.toByteArray()),
                bytes -> Frames.unpack(Frames.read(new ByteArrayInputStream(bytes), Frames.MAX_REPLY_BYTES), 3));
    }

    @Test
    void aLengthThatIsOnlyClaimedTakesNoMemory() {
        for (int length : new int[] {Frames.MAX_REPLY_BYTES, Frames.MAX_REPLY_BYTES + 1}) {
            String error = Fuzz.survives(
                    "a claim",
                    ByteBuffer.allocate(8).putInt(length).array(),
                    bytes -> Frames.read(new ByteArrayInputStream(bytes), Frames.MAX_REPLY_BYTES),
                    16 << 20,
                    Duration.ofSeconds(2));
            assertThat(error).contains(length > Frames.MAX_REPLY_BYTES ? "may have " + (length - 1) : "cut short");
        }
    }
}
