// Bounded waits, and the faults that end a group. Nothing here traps or leaves a thread short of a barrier.
#pragma once

#include "layout.h"

namespace ep::EP_TARGET {

// Ends the group. The first cause is kept for the host. A block that may be ahead of its own rank's announcement gives
// the call's number, which the state does not have until then.
EP_RARE void fail(const KernelArgs& s, ErrorCode cause, int rank, int64_t first, int64_t second, uint64_t call = 0) {
  if (atomic_exchange(&s.state->failed, 1u) != 0) return;
  ErrorReport& report = s.status->failure;
  report.code = cause;
  report.rank = rank;
  report.call_number = static_cast<int64_t>(call != 0 ? call : s.state->call);
  report.first = first;
  report.second = second;
  // Release, system scope: pairs with the acquire in Mailbox.read().
  store_release(&s.status->failed, 1);
}

// Block: whether the group has ended. Steps ask this first.
EP_FN bool has_failed(const KernelArgs& s) { return block_any(load_relaxed(&s.state->failed) != 0); }

// One thread's patience over the waits of one kernel.
struct Patience {
  CallKind call;
  int64_t since = 0;  // When it first looked at the clock.
};

// A wait that is shorter than this touches no host memory.
constexpr int64_t kQuietNanos = 4'000'000;

// Tells the host what is awaited of a peer, or with 0 that it has come. The outbox has the mark after the last rank's.
EP_FN void mark(const KernelArgs& s, WaitKind wait, int peer, int value) {
  reinterpret_cast<volatile char*>(s.status + 1)[wait == WaitKind::kOutbox ? s.ranks : peer] = static_cast<char>(value);
}

// Looks at the clock and the host's words, and says whether to go on waiting for `peer`. The host sees the wait grow,
// finds who is to blame and then aborts it; the deadline here is later, for a host that is held up.
EP_RARE bool keep_waiting(const KernelArgs& s, CallKind call, int64_t since, WaitKind wait, int peer) {
  const int64_t waited = now_nanos() - since;
  if (waited < kQuietNanos) return true;
  // Relaxed: these words carry no other data, and the host acts only on what it has read twice.
  store_relaxed(&s.status->waiting_call, load_relaxed(&s.state->call) << 8 | (static_cast<int>(call) + 1));
  store_relaxed(&s.status->waited_nanos, waited);
  mark(s, wait, peer, static_cast<int>(wait) + 1);
  const bool aborted = load_relaxed(&s.status->abort) != 0;
  if (aborted || waited >= static_cast<int64_t>(load_relaxed(&s.status->timeout_nanos))) {
    fail(s, aborted ? ErrorCode::kAborted : ErrorCode::kTimeout, peer, 0, 0);
  }
  return load_relaxed(&s.state->failed) == 0;
}

// Polls a word until `arrived` accepts it; `seen` is then its value. False if the group ends first.
template <class Test>
EP_FN bool await_word(const KernelArgs& s, Patience& patience, const uint64_t* word, WaitKind wait, int peer,
                      uint64_t& seen, Test arrived) {
  int64_t start = 0;
  for (uint32_t attempt = 0;; ++attempt) {
    // Acquire, system scope: pairs with the release in signal_peer(), or with a network backend's.
    seen = load_acquire(word);
    if (arrived(seen)) {
      if (start != 0) atomic_add(&s.wait_nanos[peer], now_nanos() - start);
      if (patience.since != 0) mark(s, wait, peer, 0);
      return true;
    }
    if (attempt == 0 && s.wait_nanos != nullptr && block() == 0 && wait != WaitKind::kOutbox) start = now_nanos();
    if (!back_off(attempt)) continue;
    if (patience.since == 0) patience.since = now_nanos();
    if (!keep_waiting(s, patience.call, patience.since, wait, peer)) return false;
  }
}

// Counts this block in, from one of its threads. True for the last of the grid.
EP_FN bool count_block(const KernelArgs& s) {
  // Acquire and release, device scope: a later release at system scope by the last block covers every block's writes.
  const bool last = atomic_add_ordered(&s.state->blocks_done, 1u) + 1 == static_cast<uint32_t>(blocks());
  if (last) s.state->blocks_done = 0;
  return last;
}

// Block: true in the one block of the grid that gets here last, which then sees the writes of all.
EP_FN bool is_last_block(const KernelArgs& s) {
  sync_block();
  return blocks() == 1 || block_any(thread() == 0 && count_block(s));
}

}  // namespace ep::EP_TARGET
