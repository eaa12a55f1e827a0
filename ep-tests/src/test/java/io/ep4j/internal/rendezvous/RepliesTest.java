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

/** Fuzzes the rendezvous server's replies and their frames. It is in this module because the fuzzer is. */
class RepliesTest {
    @Test
    void damagedRepliesAreReadOrRejected() throws IOException {
        List<byte[]> replies = List.of(
                Replies.encode(List.of(new byte[3], new byte[0], new byte[40])),
                Replies.encode(List.of(new byte[3], new byte[300_000], new byte[40])));
        Fuzz.run(replies, reply -> assertThat(Replies.decode(reply, 3)).hasSize(3));
        ByteArrayOutputStream framed = new ByteArrayOutputStream();
        Frames.write(framed, replies.get(0));
        Fuzz.run(
                List.of(framed.toByteArray()),
                bytes -> Replies.decode(Frames.read(new ByteArrayInputStream(bytes), Replies.MAX_REPLY_BYTES), 3));
    }

    @Test
    void aLengthThatIsOnlyClaimedTakesNoMemory() {
        for (int length : new int[] {Replies.MAX_REPLY_BYTES, Replies.MAX_REPLY_BYTES + 1}) {
            String error = Fuzz.errorFor(
                    "a claim",
                    ByteBuffer.allocate(8).putInt(length).array(),
                    bytes -> Frames.read(new ByteArrayInputStream(bytes), Replies.MAX_REPLY_BYTES),
                    16 << 20,
                    Duration.ofSeconds(2));
            assertThat(error).contains(length > Replies.MAX_REPLY_BYTES ? "the limit is " + (length - 1) : "cut short");
        }
    }
}
