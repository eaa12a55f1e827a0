package io.ep4j.internal.capi;

import io.ep4j.Channel;
import io.ep4j.ExpertGroup;

/** The functions of ep4j.h's section on channels. */
final class ChannelFunctions {
    private ChannelFunctions() {}

    static void getWindow(Call call) {
        ExpertGroup group = call.group().group;
        Fields window = call.target(1, "window");
        call.requireValid();
        window.putTensor(group.window());
    }

    static void put(Call call) {
        channel(call, call.int64(5)).put(call.int64(2), call.int64(3), call.int64(4));
    }

    static void signal(Call call) {
        channel(call, call.int64(2)).signal();
    }

    static void await(Call call) {
        channel(call, call.int64(2)).await();
    }

    static void flush(Call call) {
        channel(call, call.int64(2)).flush();
    }

    static void getChannels(Call call) {
        ExpertGroup group = call.group().group;
        Fields channels = call.target(1, "channels");
        call.requireValid();
        channels.putInt64(group.kernelChannelsAddress());
    }

    private static Channel channel(Call call, long stream) {
        return call.group().onStream(stream).channel(call.int32(1));
    }
}
