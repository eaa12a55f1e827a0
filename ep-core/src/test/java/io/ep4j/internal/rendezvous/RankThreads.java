package io.ep4j.internal.rendezvous;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.ep4j.EpException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.IntConsumer;
import java.util.function.IntFunction;
import java.util.stream.IntStream;

/** Runs a task on a thread for each rank. */
public final class RankThreads {
    private RankThreads() {}

    public static <T> List<T> map(int ranks, IntFunction<T> task) {
        List<CompletableFuture<T>> results = IntStream.range(0, ranks)
                .mapToObj(
                        rank -> CompletableFuture.supplyAsync(() -> task.apply(rank), work -> new Thread(work).start())
                                .orTimeout(60, TimeUnit.SECONDS))
                .toList();
        return results.stream().map(CompletableFuture::join).toList();
    }

    /** Requires that every rank throws the same text, and returns it. */
    public static String sameError(int ranks, IntConsumer task) {
        List<EpException> errors = map(ranks, rank -> catchThrowableOfType(EpException.class, () -> task.accept(rank)));
        assertThat(errors)
                .doesNotContainNull()
                .extracting(Throwable::getMessage)
                .containsOnly(errors.get(0).getMessage());
        return errors.get(0).getMessage();
    }

    public static int freePort() {
        try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            return socket.getLocalPort();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
