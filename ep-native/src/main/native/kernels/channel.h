// The kernels of a Channel. A channel window starts with one signal word for each rank. Unlike the signals of other
// calls, that word is a counter of the signals that the rank has sent.
#pragma once

#include "announcements.h"

namespace ep::EP_TARGET {

// Grid: copies a range of bytes. The warps take pieces in rotation, each as large as a BF16 row of 7168 elements.
EP_FN void copy_bytes(char* to, const char* from, int64_t bytes) {
  constexpr int64_t kPieceBytes = 14 << 10;
  for (int64_t done = grid_warp_id() * kPieceBytes; done < bytes; done += grid_warps() * kPieceBytes) {
    copy_piece(from + done, to + done, CacheHint::kKeep, 0, static_cast<int>(min(kPieceBytes, bytes - done)));
  }
}

// Grid: the kernel CHANNEL_SEND, which makes a put, a signal or both. For a peer in this island it writes the peer's
// channel window itself, and for any other peer it posts a put to the outbox. It waits for no peer.
EP_FN void channel_send(const KernelArgs& args, char*) {
  if (has_failed(args)) return;
  char* peer_window = args.peers[args.channel_peer].window;
  if (peer_window != nullptr)
    copy_bytes(peer_window + args.channel_to, args.window + args.channel_from, args.channel_bytes);
  if (!arrive_and_is_last(args)) return;

  const uint64_t sent = args.channel_counts[args.channel_peer] + 1;
  sync_block();
  if (args.channel_signal && thread_id() == 0) {
    args.channel_counts[args.channel_peer] = sent;
    // Release, system scope: covers this put and, through stream order, the earlier puts. Pairs with the acquire in
    // await_word().
    if (peer_window != nullptr) store_release(at<uint64_t>(peer_window, 0) + args.rank, sent);
  }
  post_puts(args, CallKind::kChannelCall, peer_window == nullptr ? 1 : 0, [&](int) {
    Put put{};
    put.peer = args.channel_peer;
    put.source = args.channel_from;
    put.destination = args.channel_to;
    put.bytes = args.channel_bytes;
    put.signal_offset = args.channel_signal ? args.rank * int{sizeof(uint64_t)} : kNoSignal;
    put.signal_value = static_cast<int64_t>(sent);
    put.fenced = args.channel_signal;
    return put;
  });
  report_finished(args, block_id());
}

// Block: the kernel CHANNEL_WAIT, which has one block. It waits either for the peer's next signal, or, for a flush,
// until the network has retired every put.
EP_FN void channel_wait(const KernelArgs& args, char*) {
  if (has_failed(args)) return;
  if (!args.channel_signal) {
    await_retired(args, CallKind::kChannelCall, args.state->puts_posted);
  } else if (thread_id() == 0) {
    const uint64_t wanted = ++args.channel_counts[args.ranks + args.channel_peer];
    WaitState state{CallKind::kChannelCall};
    uint64_t seen;
    await_word(args, state, at<uint64_t>(args.window, 0) + args.channel_peer, WaitKind::kSignal, args.channel_peer,
               seen, [&](uint64_t count) { return count >= wanted; });
  }
  report_finished(args);
}

}  // namespace ep::EP_TARGET
