package io.ep4j.internal.embedding;

import com.google.common.base.Throwables;
import com.google.common.util.concurrent.Uninterruptibles;
import io.ep4j.internal.concurrent.Threads;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;
import org.slf4j.ILoggerFactory;
import org.slf4j.IMarkerFactory;
import org.slf4j.Marker;
import org.slf4j.event.Level;
import org.slf4j.helpers.BasicMarkerFactory;
import org.slf4j.helpers.LegacyAbstractLogger;
import org.slf4j.helpers.MessageFormatter;
import org.slf4j.helpers.NOPMDCAdapter;
import org.slf4j.spi.MDCAdapter;
import org.slf4j.spi.SLF4JServiceProvider;

/**
 * Passes SLF4J's messages to the program's logger. libep4j.so selects this provider by a system property, so that the
 * {@code ep} command, which has the same class path, keeps its own.
 */
public final class LogProvider implements SLF4JServiceProvider {
    private static final int MAX_QUEUED_MESSAGES = 4096;
    private static final Duration FLUSH_TIMEOUT = Duration.ofMillis(250);

    /** The program's logger may block, as Python's does for its global lock, and a watchdog must not block with it. */
    private static final Executor DELIVERY = new ThreadPoolExecutor(
            0,
            1,
            10,
            TimeUnit.SECONDS,
            new LinkedBlockingQueue<>(MAX_QUEUED_MESSAGES),
            Threads.factory("log"),
            new ThreadPoolExecutor.DiscardPolicy());

    private final IMarkerFactory markers = new BasicMarkerFactory();

    /** Waits briefly until the messages so far have reached the program, and returns whether they have. */
    static boolean flush() {
        CountDownLatch delivered = new CountDownLatch(1);
        DELIVERY.execute(delivered::countDown);
        return Uninterruptibles.awaitUninterruptibly(delivered, FLUSH_TIMEOUT);
    }

    @Override
    public ILoggerFactory getLoggerFactory() {
        return ProgramLogger::new;
    }

    @Override
    public IMarkerFactory getMarkerFactory() {
        return markers;
    }

    @Override
    public MDCAdapter getMDCAdapter() {
        return new NOPMDCAdapter();
    }

    @Override
    public String getRequestedApiVersion() {
        return "2.0";
    }

    @Override
    public void initialize() {}

    /** SLF4J numbers its levels as the header does. */
    private static final class ProgramLogger extends LegacyAbstractLogger {
        ProgramLogger(String name) {
            this.name = name;
        }

        @Override
        public boolean isTraceEnabled() {
            return false;
        }

        @Override
        public boolean isDebugEnabled() {
            return Level.DEBUG.toInt() >= Program.logLevel();
        }

        @Override
        public boolean isInfoEnabled() {
            return Level.INFO.toInt() >= Program.logLevel();
        }

        @Override
        public boolean isWarnEnabled() {
            return Level.WARN.toInt() >= Program.logLevel();
        }

        @Override
        public boolean isErrorEnabled() {
            return Level.ERROR.toInt() >= Program.logLevel();
        }

        @Override
        protected @Nullable String getFullyQualifiedCallerName() {
            return null;
        }

        @Override
        protected void handleNormalizedLoggingCall(
                Level level, @Nullable Marker marker, String pattern, Object[] arguments, @Nullable Throwable cause) {
            String message = MessageFormatter.basicArrayFormat(pattern, arguments)
                    + (cause == null
                            ? ""
                            : "\n" + Throwables.getStackTraceAsString(cause).strip());
            DELIVERY.execute(() -> Program.log(level.toInt(), message.getBytes(StandardCharsets.UTF_8)));
        }
    }
}
