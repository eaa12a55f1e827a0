// EXCHANGE: one round of a collective. A rank copies into its buffer, announces the round, waits for every rank to have
// done so, and then copies or sums out of their buffers. Rounds use two buffers in turn, as calls use two inboxes.
//
// This is the one step that waits after it signals, which saves a small collective a launch. Its blocks must all be
// resident, and in lockstep the host launches the two halves apart.
#pragma once

#include "signal.h"

namespace ep::EP_TARGET {

EP_FN int64_t turn_of(const RoundArgs& r, uint64_t call) { return static_cast<int64_t>(call & 1) * r.buffer_stride; }

EP_FN const char* source_of(const RoundArgs& r, const Move& move, uint64_t call) {
  const int64_t turn =
      move.source == MoveSource::kCaller ? 0 : turn_of(r, call - (move.source == MoveSource::kPreviousBuffer));
  return reinterpret_cast<const char*>(move.from + turn);
}

EP_FN char* target_of(const RoundArgs& r, const Move& move, uint64_t call) {
  if (move.target == MoveTarget::kThisBuffer) return move.to + turn_of(r, call);
  return move.target == MoveTarget::kNextBuffer ? move.to + turn_of(r, call + 1) : move.to;
}

// What a block keeps in shared memory.
struct Lists {
  char* windows[kMaxOperands];  // Of the island, if it is no larger, in its order.
  Term terms[kMaxOperands];
};

// Block: lists the terms of a move's sum, in an order that is the same on every rank.
EP_FN int list_terms(const RoundArgs& r, const Move& move, uint64_t call, Lists& lists) {
  const KernelArgs& s = r.args;
  const int count = move.source == MoveSource::kGatewaySum ? r.islands : s.island_ranks;
  sync_block();
  for (int i = thread(); i < count; i += threads()) {
    const char* base = move.source == MoveSource::kGatewaySum  ? s.staging + turn_of(r, call) + i * r.segment_bytes
                       : move.source == MoveSource::kIslandSum ? lists.windows[i] + turn_of(r, call)
                                                               : r.round_peers[s.rank_order[i]].channel_window;
    lists.terms[i] = {move.own_operand != nullptr && s.rank_order[i] == s.rank ? move.own_operand : base + move.from,
                      1.0f};
  }
  sync_block();
  return count;
}

// Warp: sums integers, which wrap.
template <class T>
EP_FN void sum_integers(const Term* terms, int count, char* to, Span span) {
  constexpr int kEach = kWarpSize == 1 ? 16 : 2;
  for (int first = span.begin + lane() * kEach; first < span.end; first += kWarpSize * kEach) {
    T sums[kEach] = {};
    for (int t = 0; t < count; ++t) {
      EP_UNROLL
      for (int i = 0; i < kEach; ++i)
        sums[i] += first + i < span.end ? reinterpret_cast<const T*>(terms[t].row)[first + i] : 0;
    }
    EP_UNROLL
    for (int i = 0; i < kEach; ++i) {
      if (first + i < span.end) reinterpret_cast<T*>(to)[first + i] = sums[i];
    }
  }
}

// Warp: sums the bytes from `begin` up to `end`.
EP_FN void sum_bytes(DataType type, const Term* terms, int count, char* to, Reuse reuse, int begin, int end) {
  if (type == DataType::kInt64) {
    sum_integers<uint64_t>(terms, count, to, {begin / 8, end / 8});
  } else if (type == DataType::kInt32) {
    sum_integers<uint32_t>(terms, count, to, {begin / 4, end / 4});
  } else {
    const int shift = size_of(type) / 2;
    sum_rows(type, terms, count, to, reuse, {begin >> shift, end >> shift});
  }
}

// Grid: makes the moves from `first` up to `last`, dealing their pieces out over the warps. If the call is not sound,
// it fills the caller's output with ones instead.
EP_FN void make_moves(const RoundArgs& r, uint64_t call, int first, int last, bool sound, Lists& lists) {
  const int stride = blocks() * warps() * r.piece_bytes;
  int begin = (warp() * blocks() + block()) * r.piece_bytes;
  for (int index = first; index < last; ++index) {
    const Move& move = r.moves[index];
    if (!sound && move.target != MoveTarget::kOutput) continue;
    const bool sums = sound && move.source >= MoveSource::kIslandSum;
    const int count = sums ? list_terms(r, move, call, lists) : 0;
    char* to = target_of(r, move, call);
    const bool late = r.streams_output && (move.target == MoveTarget::kOutput || move.target == MoveTarget::kInPlace);
    const Reuse reuse = late ? Reuse::kLate : Reuse::kSoon;
    for (; begin < move.bytes; begin += stride) {
      const int end = lesser(begin + r.piece_bytes, move.bytes);
      if (sums) {
        sum_bytes(r.element_type, lists.terms, count, to, reuse, begin, end);
      } else if (sound) {
        copy_piece(source_of(r, move, call), to, reuse, begin, end);
      } else {
        for (int i = begin + lane(); i < end; i += kWarpSize) to[i] = static_cast<char>(0xff);
      }
    }
    begin -= (move.bytes + r.piece_bytes - 1) & -r.piece_bytes;
  }
}

// A round has a signal for each block that it could have. In a paired round each block reads only what the same block
// of its peers wrote, so it sends and awaits its own signal, and the grid need not meet first. Any other round sends
// them all at once, so that a rank that disagrees still reaches every block of its peers.
//
// Block: sends the island every `stride`th signal from `first` on.
EP_FN void send_signals(const KernelArgs& s, const Lists& lists, uint64_t call, int first, int stride) {
  const uint64_t word =
      signal_word(call, CallKind::kCollective, s.host_error.code != ErrorCode::kNone ? kRefusedBit : s.signature);
  for (int signal = first + warp() * stride; signal < s.signals_per_rank; signal += warps() * stride) {
    for (int i = lane(); i < s.island_ranks; i += kWarpSize) {
      // Release, system scope: after a barrier, so it covers the block's writes. Pairs with the acquire in
      // await_word().
      store_release(at<uint64_t>(lists.windows[i], signal_at(s, call, signal, s.rank)), word);
    }
  }
}

// Grid: announces the round. To some ranks of other islands, the announcement's put also carries data.
EP_FN void announce_round(const RoundArgs& r, const Lists& lists, uint64_t call, bool paired) {
  const KernelArgs& s = r.args;
  const bool refuses = s.host_error.code != ErrorCode::kNone;
  if (paired) {
    sync_block();
    send_signals(s, lists, call, block(), blocks());
    // Every block has read the last call's number by the time that the last one counts itself.
    if (thread() == threads() - 1 && count_block(s)) s.state->call = call;
  } else if (is_last_block(s)) {
    if (r.islands == 1 && s.ranks <= kMaxOperands && !refuses) {
      if (thread() == 0) s.state->call = call;
    } else {
      announce(s, call, CallKind::kCollective, refuses ? &s.host_error : nullptr, nullptr, 0, [&](Put& put) {
        if (refuses || (r.round_peers[put.peer].roles & r.put_roles) == 0) return;
        put.source = r.put_from + turn_of(r, call) + put.peer * r.put_stride;
        put.destination = r.put_to + turn_of(r, call);
        put.bytes = r.put_bytes;
      });
    }
    if (r.islands == 1 && s.ranks <= kMaxOperands) send_signals(s, lists, call, refuses, 1);
  }
}

// Block: waits for the round's announcements. True if the call is sound.
EP_FN bool await_round(const RoundArgs& r, uint64_t call, bool paired) {
  const KernelArgs& s = r.args;
  const Verdict verdict = await_verdict(s, call, CallKind::kCollective, paired ? block() : kAnnounceSignal);
  if (verdict.failed) return false;
  const bool refused = is_refused(s, verdict);
  if (r.reports_rejection && block() == 0) {
    if (thread() == 0) s.state->batch_refused = refused;
    if (refused) report_verdict(s, call, CallKind::kCollective, verdict);
  }
  return !refused;
}

EP_FN void exchange(const RoundArgs& r) {
  const KernelArgs& s = r.args;
  EP_SHARED Lists lists;
  const uint64_t call = s.state->call + !r.announced;
  // A refused call has one round: the rank that refused it may not know how many more there would be.
  const bool skipped = !r.first_round && s.state->batch_refused;
  for (int i = thread(); i < lesser(s.island_ranks, kMaxOperands); i += threads()) {
    lists.windows[i] = s.peers[r.islands == 1 ? i : s.rank_order[i]].window;
  }
  const bool paired = r.paired && r.announces && r.awaits;
  // Ahead of the loads above, this would add 0.2 microseconds to a small all-reduce.
  warm_tables(s);
  bool sound = !has_failed(s) && !skipped;
  // One call of make_moves() for both halves keeps the kernel small.
  for (int half = 0; half < 2; ++half) {
    if (half == 1) {
      if (sound && r.announces) announce_round(r, lists, call, paired);
      if (sound && r.awaits) sound = await_round(r, call, paired);
      if (s.last_launch) report_finished(s);
    }
    make_moves(r, call, half == 0 ? 0 : r.moves_before_announcement,
               half == 0 ? r.moves_before_announcement : r.move_count, sound, lists);
  }
}

}  // namespace ep::EP_TARGET
