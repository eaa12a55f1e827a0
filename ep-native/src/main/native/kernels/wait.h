// Bounded waits, and the faults that end a group. Nothing here traps or leaves a thread short of a barrier.
#pragma once

#include "layout.h"

namespace ep::EP_TARGET {

// Ends the group. The first cause is kept for the host.
EP_RARE void fail(const Step& s, Cause cause, int rank, int64_t first, int64_t second) {
  if (atomic_exchange(&s.state->failed, 1u) != 0) return;
  Report& report = s.status->failure;
  report.cause = cause;
  report.rank = rank;
  report.call = static_cast<int64_t>(s.state->call);
  report.first = first;
  report.second = second;
  // Release, system scope: pairs with the acquire in Mailbox.read().
  store_release(&s.status->failed, 1);
}

// Block: whether the group has ended. Steps ask this first.
EP_FN bool has_failed(const Step& s) {
  warm_tables(s);
  return block_any(load_relaxed(&s.state->failed) != 0);
}

// One thread's patience over the waits of one kernel.
struct Patience {
  Call call;
  int64_t deadline = 0;
};

// Looks at the clock and the host's words, and says whether to go on waiting for `peer`.
EP_RARE bool keep_waiting(const Step& s, Call call, int64_t deadline, Wait wait, int peer) {
  if (now_nanos() >= deadline) {
    reinterpret_cast<char*>(s.status + 1)[peer] = 1;
    fail(s, Cause::kTimeout, peer, static_cast<int>(call), static_cast<int>(wait));
    return false;
  }
  // Relaxed: these words carry no other data.
  if (load_relaxed(&s.status->abort) != 0) fail(s, Cause::kAborted, s.rank, 0, 0);
  // After another thread's timeout, stay until this one's deadline too, so that every silent rank is named.
  return load_relaxed(&s.state->failed) == 0 ||
         (load_relaxed(&s.status->abort) == 0 && now_nanos() + 50'000'000 > deadline);
}

// Polls a word until `arrived` accepts it; `seen` is then its value. False if the group ends first.
template <class Test>
EP_FN bool await_word(const Step& s, Patience& patience, const uint64_t* word, Wait wait, int peer, uint64_t& seen,
                      Test arrived) {
  int64_t start = 0;
  for (uint32_t attempt = 0;; ++attempt) {
    // Acquire, system scope: pairs with the release in signal_peer(), or with a network backend's.
    seen = load_acquire(word);
    if (arrived(seen)) {
      if (start != 0) atomic_add(&s.waits[peer], now_nanos() - start);
      return true;
    }
    if (attempt == 0 && s.waits != nullptr && block() == 0 && wait != Wait::kOutbox) start = now_nanos();
    if (!back_off(attempt)) continue;
    if (patience.deadline == 0) {
      patience.deadline = now_nanos() + static_cast<int64_t>(load_relaxed(&s.status->timeout_nanos));
    }
    if (!keep_waiting(s, patience.call, patience.deadline, wait, peer)) return false;
  }
}

// Counts this block in, from one of its threads. True for the last of the grid.
EP_FN bool count_block(const Step& s) {
  // Acquire and release, device scope: a later release at system scope by the last block covers every block's writes.
  const bool last = atomic_add_ordered(&s.state->blocks_done, 1u) + 1 == static_cast<uint32_t>(blocks());
  if (last) s.state->blocks_done = 0;
  return last;
}

// Block: true in the one block of the grid that gets here last, which then sees the writes of all.
EP_FN bool is_last_block(const Step& s) {
  sync_block();
  return blocks() == 1 || block_any(thread() == 0 && count_block(s));
}

}  // namespace ep::EP_TARGET
