// Bounded waits, the report of a failure, and finding the last block of a grid. A failure never traps, because a trap
// would ruin the application's CUDA context, and it never makes a thread skip a barrier that its block reaches.
#pragma once

#include "layout.h"

namespace ep::EP_TARGET {

// Fails the group. The host gets the first failure only. A block that may be ahead of its own rank's announcement must
// pass the call number, because the state has that number only after the announcement.
EP_COLD void fail(const KernelArgs& args, ErrorCode code, int rank, int64_t first = 0, int64_t second = 0,
                  uint64_t call = 0) {
  if (atomic_exchange(&args.state->failed, 1u) != 0) return;
  ErrorReport& report = args.status->failure;
  report.code = code;
  report.rank = rank;
  report.call_number = static_cast<int64_t>(call != 0 ? call : args.state->call);
  report.first = first;
  report.second = second;
  // Release, system scope: publishes the report. Pairs with the acquire in KernelStatus.java.
  store_release(&args.status->failed, 1);
}

// Block: returns whether the group has failed. It is a barrier, so all threads of the block get the same answer.
EP_FN bool has_failed(const KernelArgs& args) { return block_any(load_relaxed(&args.state->failed) != 0); }

// Block: returns whether the latest dispatch was accepted, and the group has not failed. It is a barrier.
EP_FN bool has_batch(const KernelArgs& args) {
  const bool rejected = args.state->rejected;
  return !has_failed(args) && !rejected;
}

// One thread's state over a series of waits, which share one timeout.
struct WaitState {
  CallKind kind;
  bool timed = true;  // Of the threads that wait for one peer at once, only one may add its time to that peer's total.
  int64_t since = 0;  // When the thread first read the clock, or 0.
};

// A wait shorter than this touches no host memory, so that the waits of a healthy call cause no traffic to the host.
constexpr int64_t kReportWaitAfterNanos = 4'000'000;

// Sets the host's byte for a peer to 1 + the WaitKind, or to 0 once the wait has ended. The bytes follow the status:
// one for each rank, and then one for the outbox.
EP_FN void set_wait_mark(const KernelArgs& args, WaitKind wait, int peer, int value) {
  reinterpret_cast<volatile char*>(args.status + 1)[wait == WaitKind::kOutbox ? args.ranks : peer] =
      static_cast<char>(value);
}

// Reports a long wait to the host, and returns whether to continue waiting for `peer`. Normally the host sees the wait
// grow, finds the rank at fault, and sets the abort flag. The kernel's own timeout is later, in case the host is
// stalled.
EP_COLD bool keep_waiting(const KernelArgs& args, CallKind kind, int64_t since, WaitKind wait, int peer) {
  constexpr int kKindBits = 8;  // The low byte of waiting_call is 1 + the CallKind, and the call number is above it.
  const int64_t waited = now_nanos() - since;
  if (waited < kReportWaitAfterNanos) return true;
  // Relaxed: these words publish no other data, and the host acts only on values that it has read twice.
  store_relaxed(&args.status->waiting_call,
                load_relaxed(&args.state->call) << kKindBits | (static_cast<int>(kind) + 1));
  store_relaxed(&args.status->waited_nanos, waited);
  set_wait_mark(args, wait, peer, static_cast<int>(wait) + 1);
  const bool aborted = load_relaxed(&args.status->abort) != 0;
  if (aborted || waited >= static_cast<int64_t>(load_relaxed(&args.status->timeout_nanos))) {
    fail(args, aborted ? ErrorCode::kAborted : ErrorCode::kTimeout, peer);
  }
  return load_relaxed(&args.state->failed) == 0;
}

template <class Word>
struct SlowWait {
  bool arrived;
  Word seen;
  int64_t since;
};

// The rest of await_word(), for a wait that has outlasted the first polls. Block 0 adds its time to the peer's total,
// if the host keeps such totals.
template <class Word, class Predicate>
EP_COLD SlowWait<Word> await_word_slowly(const KernelArgs& args, WaitState state, const Word* word, WaitKind wait,
                                         int peer, Predicate arrived) {
  const bool timed = state.timed && args.wait_nanos != nullptr && block_id() == 0 && wait != WaitKind::kOutbox;
  const int64_t start = timed ? now_nanos() : 0;
  for (uint32_t attempt = 0;; ++attempt) {
    const Word seen = load_acquire(word);
    if (arrived(seen)) {
      if (timed) atomic_add(&args.wait_nanos[peer], now_nanos() - start);
      if (state.since != 0) set_wait_mark(args, wait, peer, 0);
      return {true, seen, state.since};
    }
    if (!back_off(attempt)) continue;
    if (state.since == 0) state.since = now_nanos();
    if (!keep_waiting(args, state.kind, state.since, wait, peer)) return {false, seen, state.since};
  }
}

// Polls a word until arrived(value) is true, and leaves that value in `seen`. Returns false if the group fails first.
template <class Word, class Predicate>
EP_FN bool await_word(const KernelArgs& args, WaitState& state, const Word* word, WaitKind wait, int peer, Word& seen,
                      Predicate arrived) {
  // These polls take a few microseconds on a GPU, and cover the wait of ranks that run in step.
  constexpr int kQuickPolls = 12;
  int polls = 0;
  EP_NO_UNROLL
  do {
    // Acquire, system scope: pairs with the sender's release_fence(), or with a network backend's release.
    seen = load_acquire(word);
  } while (!arrived(seen) && ++polls < kQuickPolls);
  if (!EP_RARE(polls == kQuickPolls)) return true;
  const SlowWait<Word> result = await_word_slowly(args, state, word, wait, peer, arrived);
  seen = result.seen;
  state.since = result.since;
  return result.arrived;
}

// Counts this block as arrived, and returns whether it is the last of the grid. One thread of each block calls it.
EP_FN bool arrive(const KernelArgs& args) {
  // Acquire and release, device scope: a later system-scope release by the last block then covers every block's writes.
  const bool last = atomic_add_acq_rel(&args.state->blocks_arrived, 1u) + 1 == static_cast<uint32_t>(num_blocks());
  if (last) args.state->blocks_arrived = 0;
  return last;
}

// Counts this block as having announced its call, and returns whether it is the last of the grid. That block may
// advance the call number, because every block has read the old one by then. One thread of each block calls it.
EP_FN bool is_last_to_announce(const KernelArgs& args) {
  return atomic_inc_modulo(&args.state->blocks_announced, num_blocks()) == num_blocks() - 1u;
}

// Block: returns true in the one block that arrives last, which then sees the writes of all blocks. It is a block
// barrier, and either every block of the grid calls it or none does. No block waits for another.
EP_FN bool arrive_and_is_last(const KernelArgs& args) {
  sync_block();
  return num_blocks() == 1 || block_any(thread_id() == 0 && arrive(args));
}

}  // namespace ep::EP_TARGET
