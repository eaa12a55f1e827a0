// The kernels of a Channel. They are written on ep4j_device.cuh, as callers' own kernels are, so both count the same
// signals and share the outbox. This file also holds that header's structs to those that Java writes.
#pragma once

#include <cstddef>

#include "announcements.h"
#include "ep4j_device.cuh"

namespace ep {

// Callers' programs contain ep4j_device.cuh. If one of these fails, prefer to keep its layout; or else raise
// ChannelField.LAYOUT_VERSION and its kLayout, which makes every caller compile again.
#define EP_SAME(Theirs, Ours, member) static_assert(offsetof(Theirs, member) == offsetof(Ours, member));
#define EP_SAME_4(Theirs, Ours, a, b, c, d) \
  EP_SAME(Theirs, Ours, a) EP_SAME(Theirs, Ours, b) EP_SAME(Theirs, Ours, c) EP_SAME(Theirs, Ours, d)
EP_SAME_4(ep4j_channels, Channels, rank, ranks, window, window_bytes)
EP_SAME_4(ep4j_channels, Channels, layout, failed, report, reported)
EP_SAME_4(ep4j_channels, Channels, peers, abort_read_at, abort, timeout_nanos)
EP_SAME_4(ep4j_channels, Channels, waited_nanos, wait_marks, puts_posted, puts_known_retired)
EP_SAME_4(ep4j_channels, Channels, puts_retired, outbox, outbox_entries, entry_bytes)
EP_SAME(ep4j_channels, Channels, window_in_staging)
EP_SAME(ep4j_channels, Channels, signals_in_staging)
EP_SAME_4(ep4j::detail::Put, Put, stamp, peer, source, destination)
EP_SAME_4(ep4j::detail::Put, Put, bytes, signal_offset, signal_value, fenced)
EP_SAME_4(ep4j::detail::Peer, ChannelPeer, window, signals_at_peer, signals_from_peer, unsent_signals)
EP_SAME(ep4j::detail::Peer, ChannelPeer, sent_signals)
EP_SAME(ep4j::detail::Peer, ChannelPeer, waits)
EP_SAME_4(ep4j::detail::Report, ChannelReport, cause, layout, peer, peer_offset)
EP_SAME(ep4j::detail::Report, ChannelReport, local_offset)
EP_SAME(ep4j::detail::Report, ChannelReport, bytes)
#undef EP_SAME_4
#undef EP_SAME

static_assert(ep4j::detail::kLayout == kLayoutVersion && sizeof(ep4j_channels) <= sizeof(Channels));
static_assert(sizeof(ep4j::detail::Peer) == sizeof(ChannelPeer) && sizeof(ChannelReport) <= sizeof(ErrorReport));
static_assert(ep4j::detail::kWaitingForSignal == static_cast<int>(WaitKind::kSignal) + 1 &&
              ep4j::detail::kWaitingForOutbox == static_cast<int>(WaitKind::kOutbox) + 1);
static_assert(ep4j::detail::kOtherLayout == static_cast<int>(ChannelError::kOtherLayout) &&
              ep4j::detail::kBadPeer == static_cast<int>(ChannelError::kBadPeer) &&
              ep4j::detail::kBadRange == static_cast<int>(ChannelError::kBadRange) &&
              ep4j::detail::kOverlap == static_cast<int>(ChannelError::kOverlap) &&
              ep4j::detail::kTimeout == static_cast<int>(ChannelError::kTimeout) &&
              ep4j::detail::kAborted == static_cast<int>(ChannelError::kAborted));

}  // namespace ep

namespace ep::EP_TARGET {

// Grid: copies a range of bytes. The warps take pieces in rotation, each as large as a BF16 row of 7168 elements.
EP_FN void copy_bytes(char* to, const char* from, int64_t bytes) {
  constexpr int64_t kPieceBytes = 14 << 10;
  for (int64_t done = grid_warp_id() * kPieceBytes; done < bytes; done += grid_warps() * kPieceBytes) {
    copy_piece(from + done, to + done, CacheHint::kKeep, 0, static_cast<int>(min(kPieceBytes, bytes - done)));
  }
}

// Posts a put to a peer of another island, and signals behind it. One outbox entry carries both, unless a caller's
// kernel is signalling the same peer just now.
EP_FN bool post_with_signal(ep4j_channels* channels, int peer, ep4j::detail::Range range) {
  uint64_t none = 0;
  if (channels->peers[peer].unsent_signals.compare_exchange_strong(none, 1, ep4j::detail::kAcquire))
    return ep4j::detail::send_signals(channels, peer, range);
  return ep4j::detail::post(channels, peer, range, 0) && ep4j::signal<ep4j::Thread>(channels, peer);
}

// Grid: the kernel CHANNEL_SEND, which makes a put, a signal or both. For a peer in this island the whole grid writes
// the peer's channel window, and for any other peer one thread posts a put to the outbox. It waits for no peer.
EP_FN void channel_send(const KernelArgs& args, char*) {
  auto* channels = static_cast<ep4j_channels*>(args.channels);
  const int peer = args.channel_peer;
  const ep4j::detail::Range range{args.channel_to, args.channel_from, args.channel_bytes};
  if (!ep4j::detail::begin<ep4j::Block>(channels, peer)) return;
  if (char* peer_window = channels->peers[peer].window)
    copy_bytes(peer_window + range.peer_offset, channels->window + range.local_offset, range.bytes);
  if (!arrive_and_is_last(args) || thread_id() != 0) return;

  bool sent;
  if (channels->peers[peer].window != nullptr) {
    sent = !args.channel_signal || ep4j::signal<ep4j::Thread>(channels, peer);
  } else {
    sent = args.channel_signal ? post_with_signal(channels, peer, range) : ep4j::detail::post(channels, peer, range, 0);
  }
  if (sent) report_finished(args, block_id());
}

// Block: the kernel CHANNEL_WAIT, which has one block. It waits either for the peer's next signal, or, for a flush,
// until the network has retired the puts to every peer.
EP_FN void channel_wait(const KernelArgs& args, char*) {
  auto* channels = static_cast<ep4j_channels*>(args.channels);
  if (thread_id() != 0) return;
  const bool ended = args.channel_signal
                         ? ep4j::wait<ep4j::Thread>(channels, args.channel_peer)
                         : ep4j::detail::await_retired(channels, channels->puts_posted.load(ep4j::detail::kRelaxed));
  if (ended) report_finished(args);
}

}  // namespace ep::EP_TARGET
