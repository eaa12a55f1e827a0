// COMPUTE_OFFSETS accepts or rejects the dispatch, and computes where each source's rows start on each rank.
//
// Waits for: every rank's announcement.
// Reads:     the counts in the announcements.
// Writes:    the source offsets, the experts' starts, counts and ends, the row count and the load totals; and the row
//            count or the rejection, for the host.
//
// Every block does all the work and stores the same values, which is quicker than waiting for one block. Only block 0
// adds to the load totals and reports to the host.
#pragma once

#include "announcements.h"

namespace ep::EP_TARGET {

// Block: adds up each bucket over the sources. For the buckets of this island, it also stores the exclusive prefix
// sums.
EP_FN void scan_sources(const KernelArgs& args, uint64_t call, uint32_t max_count) {
  constexpr int kInFlight = 8;  // A thread loads this many counts before it stores any, so that the loads overlap.
  for (int bucket = thread_id(); bucket < announced_buckets(args); bucket += num_threads()) {
    const int owner = bucket < args.expert_slots ? owner_of(args, bucket) : bucket - args.expert_slots;
    const bool in_island = args.island_ranks == args.ranks || args.peers[owner].window != nullptr;
    int32_t sum = 0;
    for (int first = 0; first < args.ranks; first += kInFlight) {
      uint32_t counts[kInFlight];
      EP_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const int source = first + i;
        counts[i] = source < args.ranks ? at<uint32_t>(receive_area(args, source),
                                                       announcement_at(args, call, source) + kReportBytes)[bucket]
                                        : 0;
      }
      EP_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (in_island && first + i < args.ranks) source_offsets(args, first + i)[bucket] = sum;
        if (EP_RARE(counts[i] > max_count)) {
          fail(args, ErrorCode::kCorrupt, first + i);
        } else {
          sum += static_cast<int32_t>(counts[i]);
        }
      }
    }
    args.bucket_totals[bucket] = sum;
  }
  sync_block();
}

// Warp: computes where each of a rank's expert slots starts. It stores the rank's number of rows in rank_rows[rank],
// and that number with padding in rank_rows[ranks + rank].
EP_FN void lay_out_rank(const KernelArgs& args, int rank) {
  const int first = first_slot(args, rank);
  const int slots = slot_count(args, rank);
  int64_t rows = 0;
  int64_t padded_rows = 0;
  for (int base = 0; base < slots; base += kWarpSize) {
    const int local = base + warp_thread();
    const int64_t count = local < slots ? args.bucket_totals[first + local] : 0;
    const int64_t padded = args.alignment == 1 ? count : (count + args.alignment - 1) / args.alignment * args.alignment;
    const int64_t end = padded_rows + warp_inclusive_sum(padded);
    const int32_t start = args.layout == Layout::kMasked ? local * args.slab_rows : static_cast<int32_t>(end - padded);
    if (local < slots) args.expert_starts[first + local] = start;
    if (local < slots && rank == args.rank) {
      args.expert_counts[local] = static_cast<int32_t>(count);
      args.expert_ends[local] = static_cast<int32_t>(start + count);
    }
    padded_rows = broadcast_last(end);
    rows = args.alignment == 1 ? padded_rows : rows + broadcast_last(warp_inclusive_sum(count));
  }
  if (args.layout == Layout::kToken) rows = padded_rows = args.bucket_totals[rank_bucket(args, rank)];
  if (warp_thread() == 0) {
    args.rank_rows[rank] = rows;
    args.rank_rows[args.ranks + rank] = padded_rows;
  }
}

// Block: lays out the rows of every rank, and returns whether they all fit. If not, it rejects the call and names the
// lowest rank that is over capacity. In the count of an owned batch, a rank's own tensors limit its rows too.
EP_FN bool lay_out_ranks(const KernelArgs& args, uint64_t call, bool counting) {
  const auto over_capacity = [&](int rank) { return args.rank_rows[rank] > args.capacity; };
  const auto overflows = [&](int rank) {
    return over_capacity(rank) || (counting && args.rank_rows[args.ranks + rank] > header_of(args, call, rank).room);
  };
  bool any_overflows = false;
  for (int rank = warp_id(); rank < args.ranks; rank += num_warps()) {
    lay_out_rank(args, rank);
    any_overflows |= warp_thread() == 0 && overflows(rank);
  }
  if (!EP_RARE(block_any(any_overflows))) return true;
  if (block_id() != 0) return false;
  if (thread_id() == 0) {
    int rank = 0;
    while (!overflows(rank)) ++rank;
    const bool by_tensor = !over_capacity(rank);
    set_error(next_rejection(args), ErrorCode::kOverCapacity, rank, args.rank_rows[by_tensor * args.ranks + rank],
              by_tensor ? header_of(args, call, rank).room : args.capacity, by_tensor);
  }
  publish_rejection(args, call);
  return false;
}

// Block: stores the result of an owned batch's count in host memory, from which the host sizes the batch's rounds.
EP_FN void store_host_counts(const KernelArgs& args, uint64_t call) {
  for (int i = thread_id(); i < slot_count(args, args.rank); i += num_threads())
    args.host_counts[2 + i] = args.expert_counts[i];
  if (thread_id() == 0) {
    int32_t most_tokens = 0;
    int64_t most_rows = 0;
    for (int rank = 0; rank < args.ranks; ++rank) {
      most_tokens = max(most_tokens, header_of(args, call, rank).tokens);
      most_rows = max(most_rows, args.rank_rows[rank]);
    }
    args.host_counts[0] = most_tokens;
    args.host_counts[1] = static_cast<int32_t>(most_rows);
  }
  sync_block();
}

// Tells the host the result of a dispatch. The high half of the word is the host sequence number. The low half is the
// number of rows, or else kRejectedResult and the index of the rejection in the ring.
EP_FN void report_dispatch(const KernelArgs& args, bool accepted, int32_t rows, bool with_host_counts) {
  constexpr uint32_t kRejectedResult = 1u << 31;
  const uint64_t result = accepted ? rows : kRejectedResult | (args.state->rejections - 1) % kRejectionRing;
  const uint64_t word = uint64_t{args.host_sequence} << 32 | result;
  // Release, system scope: publishes the host counts. Pairs with the acquire in KernelStatus.java.
  if (with_host_counts) return store_release(&args.status->dispatch_result, word);
  // Relaxed: the host needs only this word, and a rejection that the word points to was released earlier.
  store_relaxed(&args.status->dispatch_result, word);
}

// Block: runs COMPUTE_OFFSETS, and returns whether the dispatch is accepted. A dispatch that is not accepted leaves an
// empty batch for the caller's kernels.
template <bool kOwned>
EP_FN bool compute_offsets(const KernelArgs& args, uint64_t call) {
  QueueState& state = *args.state;
  const bool counting = kOwned && args.counting;
  const bool has_counts = accept_call(args, call);
  bool accepted = false;
  if (has_counts) {
    scan_sources(args, call, counting ? args.max_batch_tokens : args.round_tokens);
    accepted = lay_out_ranks(args, call, counting);
  }
  if (EP_RARE(!accepted)) {
    for (int i = thread_id(); i < slot_count(args, args.rank); i += num_threads())
      args.expert_counts[i] = args.expert_ends[i] = 0;
  }
  if (block_id() == 0 && args.slot_loads != nullptr && (args.loads_count_overflow ? has_counts : accepted)) {
    for (int i = thread_id(); i < args.expert_slots; i += num_threads())
      atomic_add(&args.slot_loads[i], args.bucket_totals[i]);
  }
  const bool with_host_counts = counting && accepted && block_id() == 0 && args.host_counts != nullptr;
  if (with_host_counts) store_host_counts(args, call);
  if (thread_id() == 0) {
    const int32_t rows = accepted ? static_cast<int32_t>(args.rank_rows[args.ranks + args.rank]) : 0;
    const bool has_row_lists = accepted && args.layout != Layout::kToken;
    const int32_t row_lists =
        has_row_lists ? min(args.bucket_totals[rank_bucket(args, args.rank)], args.max_row_lists) : 0;
    state.row_lists = row_lists;
    *args.row_count = rows;
    state.rejected = !accepted;
    if (!args.reuses_routing) *args.routing = {call << 8 | args.queue_index, accepted, row_lists};
    // A count stores no ids, and a rejected round clears none.
    if (args.layout != Layout::kMasked && !counting && (accepted || !kOwned))
      state.used_ids[args.layout == Layout::kExpert] = int64_t{rows} * ids_per_row(args);
    if (args.host_sequence != 0 && block_id() == 0) report_dispatch(args, accepted, rows, with_host_counts);
  }
  sync_block();
  return accepted;
}

}  // namespace ep::EP_TARGET
