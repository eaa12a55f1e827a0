// CHANNEL_SEND and CHANNEL_WAIT. A channel's signal word counts the signals sent on it.
#pragma once

#include "signal.h"

namespace ep::EP_TARGET {

// Grid: copies bytes, a piece to each warp.
EP_FN void copy_bytes(char* to, const char* from, int64_t bytes) {
  constexpr int64_t kPiece = 14 << 10;
  for (int64_t done = (warp() * blocks() + block()) * kPiece; done < bytes; done += blocks() * warps() * kPiece) {
    copy_piece(from + done, to + done, Reuse::kSoon, 0, static_cast<int>(lesser(kPiece, bytes - done)));
  }
}

EP_FN void channel_send(const KernelArgs& s) {
  if (has_failed(s)) return;
  char* peer_window = s.peers[s.channel_peer].window;
  if (peer_window != nullptr) copy_bytes(peer_window + s.channel_to, s.window + s.channel_from, s.channel_bytes);
  if (!is_last_block(s)) return;

  const uint64_t sent = s.channel_counts[s.channel_peer] + 1;
  sync_block();
  if (s.channel_signal && thread() == 0) {
    s.channel_counts[s.channel_peer] = sent;
    // Release, system scope: covers this put and, through the stream's order, the earlier ones. Pairs with
    // await_word().
    if (peer_window != nullptr) store_release(at<uint64_t>(peer_window, 0) + s.rank, sent);
  }
  post_puts(s, CallKind::kChannelCall, peer_window == nullptr, [&](int) {
    Put put{};
    put.peer = s.channel_peer;
    put.source = s.channel_from;
    put.destination = s.channel_to;
    put.bytes = s.channel_bytes;
    put.signal_offset = s.channel_signal ? s.rank * 8 : kNoSignal;
    put.signal_value = static_cast<int64_t>(sent);
    put.fenced = s.channel_signal;
    return put;
  });
  report_finished(s, block());
}

// One block.
EP_FN void channel_wait(const KernelArgs& s) {
  if (has_failed(s)) return;
  if (!s.channel_signal) {
    await_retired(s, CallKind::kChannelCall, s.state->puts_posted);
  } else if (thread() == 0) {
    const uint64_t wanted = ++s.channel_counts[s.ranks + s.channel_peer];
    Patience patience{CallKind::kChannelCall};
    uint64_t seen;
    await_word(s, patience, at<uint64_t>(s.window, 0) + s.channel_peer, WaitKind::kSignal, s.channel_peer, seen,
               [&](uint64_t count) { return count >= wanted; });
  }
  report_finished(s);
}

}  // namespace ep::EP_TARGET
