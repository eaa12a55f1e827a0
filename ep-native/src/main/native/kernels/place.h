// PLACE: waits for every rank's counts, judges the dispatch, and works out where each source's rows start.
//
// Every block does all of it and stores the same values, which is quicker than waiting for one. Block 0 tells the host.
#pragma once

#include "signal.h"

namespace ep::EP_TARGET {

// Block: adds up each bucket over the sources, keeping the running sums for the buckets of this island.
EP_FN void sum_sources(const KernelArgs& s, uint64_t call) {
  constexpr int kAtOnce = 8;
  for (int bucket = thread(); bucket < announced_buckets(s); bucket += threads()) {
    const int owner = bucket < s.expert_slots ? owner_of(s, bucket) : bucket - s.expert_slots;
    const bool near = s.island_ranks == s.ranks || s.peers[owner].window != nullptr;
    int32_t sum = 0;
    for (int first = 0; first < s.ranks; first += kAtOnce) {
      uint32_t counts[kAtOnce];
      EP_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const int source = first + i;
        counts[i] = source < s.ranks
                        ? at<uint32_t>(arrivals_from(s, source), mail_at(s, call, source) + kReportBytes)[bucket]
                        : 0;
      }
      EP_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (near && first + i < s.ranks) source_bases(s, first + i)[bucket] = sum;
        if (counts[i] > static_cast<uint32_t>(s.max_tokens)) {
          fail(s, ErrorCode::kCorrupt, first + i, 0, 0);
        } else {
          sum += static_cast<int32_t>(counts[i]);
        }
      }
    }
    s.bucket_totals[bucket] = sum;
  }
  sync_block();
}

// Warp: lays out one rank's experts. Its rows go to rank_rows[rank], and with padding to rank_rows[ranks + rank].
EP_FN void lay_out_rank(const KernelArgs& s, int rank) {
  const int first = first_expert(s, rank);
  const int experts = local_experts(s, rank);
  int64_t rows = 0;
  int64_t padded = 0;
  for (int low = 0; low < experts; low += kWarpSize) {
    const int local = low + lane();
    const int64_t count = local < experts ? s.bucket_totals[first + local] : 0;
    const int64_t room = s.alignment == 1 ? count : (count + s.alignment - 1) / s.alignment * s.alignment;
    const int64_t end = padded + warp_running_sum(room);
    const int32_t start = s.layout == Layout::kMasked ? local * s.slab_rows : static_cast<int32_t>(end - room);
    if (local < experts) s.expert_starts[first + local] = start;
    if (local < experts && rank == s.rank) {
      s.expert_counts[local] = static_cast<int32_t>(count);
      s.expert_ends[local] = static_cast<int32_t>(start + count);
    }
    padded = warp_last(end);
    rows = s.alignment == 1 ? padded : rows + warp_last(warp_running_sum(count));
  }
  if (s.layout == Layout::kToken) rows = padded = s.bucket_totals[rank_bucket(s, rank)];
  if (lane() == 0) {
    s.rank_rows[rank] = rows;
    s.rank_rows[s.ranks + rank] = padded;
  }
}

// Block: lays out every rank's rows, and reports the lowest rank that is over capacity. True if there is none.
EP_FN bool lay_out(const KernelArgs& s, uint64_t call) {
  bool over = false;
  for (int rank = warp(); rank < s.ranks; rank += warps()) {
    lay_out_rank(s, rank);
    over |= lane() == 0 && s.rank_rows[rank] > s.capacity;
  }
  if (!block_any(over)) return true;
  if (block() != 0) return false;
  if (thread() == 0) {
    int rank = 0;
    while (s.rank_rows[rank] <= s.capacity) ++rank;
    describe(next_refusal(s), ErrorCode::kOverCapacity, rank, s.rank_rows[rank], s.capacity, 0);
  }
  publish_refusal(s, call);
  return false;
}

// Block: leaves an empty batch for the caller's kernels.
EP_FN void empty_batch(const KernelArgs& s) {
  for (int i = thread(); i < local_experts(s, s.rank); i += threads()) s.expert_counts[i] = s.expert_ends[i] = 0;
}

// True if the batch is accepted.
EP_FN bool place(const KernelArgs& s, uint64_t call) {
  QueueState& state = *s.state;
  bool accepted = false;
  if (!has_failed(s)) {
    const Verdict verdict = await_verdict(s, call, dispatch_call(s));
    if (!verdict.failed && !is_refused(s, verdict)) {
      sum_sources(s, call);
      accepted = lay_out(s, call);
    } else if (!verdict.failed && block() == 0) {
      report_verdict(s, call, dispatch_call(s), verdict);
    }
  }
  if (!accepted) empty_batch(s);
  for (int i = thread(); i < s.expert_slots && accepted && block() == 0; i += threads())
    atomic_add(&s.slot_loads[i], s.bucket_totals[i]);
  if (thread() == 0) {
    const int32_t rows = accepted ? static_cast<int32_t>(s.rank_rows[s.ranks + s.rank]) : 0;
    const bool bundled = accepted && s.layout != Layout::kToken;
    state.bundles = bundled ? lesser(s.bucket_totals[rank_bucket(s, s.rank)], s.max_row_lists) : 0;
    *s.row_count = rows;
    state.batch_refused = !accepted;
    if (!s.reuses_routing) *s.routing_valid = accepted;
    if (s.layout != Layout::kMasked) state.used_rows[s.layout == Layout::kExpert] = rows;
    if (s.host_sequence != 0 && block() == 0) {
      const uint64_t outcome = accepted ? rows : 0x80000000 | (state.refusals - 1) % kRejectionRing;
      // Relaxed: the word is all that the host needs, and a report that it points to was released before.
      store_relaxed(&s.status->dispatch_result, uint64_t{s.host_sequence} << 32 | outcome);
    }
  }
  sync_block();
  return accepted;
}

}  // namespace ep::EP_TARGET
