package io.ep4j.internal.monitor;

import jdk.jfr.Category;
import jdk.jfr.DataAmount;
import jdk.jfr.Description;
import jdk.jfr.Event;
import jdk.jfr.EventType;
import jdk.jfr.FlightRecorder;
import jdk.jfr.Label;
import jdk.jfr.Name;
import jdk.jfr.StackTrace;
import jdk.jfr.Threshold;
import org.jspecify.annotations.Nullable;

/**
 * The JFR events. This is the only class that names {@code jdk.jfr}, and it loads no event class before JFR has been
 * started.
 */
final class JfrEvents {
    private JfrEvents() {}

    static boolean isRecorderStarted() {
        return FlightRecorder.isInitialized();
    }

    /** Returns a started event, or null if no recording wants calls. */
    static @Nullable CallEvent begin() {
        if (!CallEvent.TYPE.isEnabled()) {
            return null;
        }
        CallEvent event = new CallEvent();
        event.begin();
        return event;
    }

    static void end(CallEvent event, CallRecorder call) {
        event.end();
        if (event.shouldCommit()) {
            event.operation = call.operation.label();
            event.place = call.queueName;
            event.protocol = call.protocol;
            event.tokens = call.tokens;
            event.bytes = call.bytes;
            event.commitFor(call.monitor);
        }
    }

    static void fault(Monitor monitor, String message) {
        FaultEvent event = new FaultEvent();
        event.message = message;
        event.commitFor(monitor);
    }

    static void rejection(Monitor monitor, String message) {
        RejectionEvent event = new RejectionEvent();
        event.message = message;
        event.commitFor(monitor);
    }

    @Category("ep4j")
    abstract static class RankEvent extends Event {
        @Label("Group")
        String group = "";

        @Label("Rank")
        int rank;

        final void commitFor(Monitor monitor) {
            group = monitor.group;
            rank = monitor.rank;
            commit();
        }
    }

    @Name("io.ep4j.Call")
    @Label("Call")
    @Description("The time that a call spent on the host")
    @StackTrace(false)
    @Threshold("20 ms")
    static final class CallEvent extends RankEvent {
        static final EventType TYPE = EventType.getEventType(CallEvent.class);

        @Label("Operation")
        String operation = "";

        @Label("Place")
        String place = "";

        @Label("Protocol")
        String protocol = "";

        @Label("Tokens")
        long tokens;

        @Label("Bytes")
        @DataAmount
        long bytes;
    }

    @Name("io.ep4j.Fault")
    @Label("Fault")
    @Description("What ended a group")
    static final class FaultEvent extends RankEvent {
        @Label("Message")
        String message = "";
    }

    @Name("io.ep4j.Refusal")
    @Label("Refusal")
    @Description("A call that was rejected, after which the group stays usable")
    static final class RejectionEvent extends RankEvent {
        @Label("Message")
        String message = "";
    }
}
