// A lane's private structures, and the addresses of things in its window and staging.
#pragma once

#include "transfer.h"

namespace ep {

// What a lane remembers between kernels. It is in device memory, so that a replayed graph sees it move on.
struct QueueState {
  uint64_t call;            // The number of the current call, from 1.
  uint64_t batch_call;      // That of the latest dispatch, which picks the inbox.
  uint64_t puts_posted;     // The outbox's tail.
  uint64_t puts_retired;    // Its head, when last read.
  uint64_t refusals;        // Mirrors Status::refusals.
  uint32_t failed;          // Set once, when the group ends. Every later kernel then does nothing.
  uint32_t blocks_done;     // Of the running kernel.
  uint32_t tiles_taken;     // Of the running step.
  uint32_t first_bad_slot;  // Complemented, so that 0 is none.
  int32_t batch_refused;
  int32_t bundles;       // Of the current batch, on this rank.
  int32_t used_rows[2];  // Per layout, token and expert: ids from here on are -1.
  int32_t stale_rows;    // What that was before the current batch.
};
static_assert(sizeof(QueueState) <= kStateBytes);

constexpr int32_t kNone = -1;
// Choice::bundle of a token's first slot on a rank where it has one row, and of a slot that is not the first.
constexpr int32_t kAlone = -1;
constexpr int32_t kFollower = -2;

// One of a token's top-k choices. A bundle is a token's rows on one rank, where it has several: the first crosses the
// link, the owner copies it to the others, and the owner sums their outputs into the first before it travels back.
struct alignas(16) Choice {
  int32_t expert;  // Or kNone.
  float weight;    // In layouts by expert, summed over repeats of the id.
  int32_t row;     // Among the source's rows for this rank (layout token) or expert; kNone if the slot makes no row.
  int32_t bundle;  // Among the source's bundles on this rank, or kAlone, or kFollower.
};
static_assert(sizeof(Choice) == kChoiceBytes);

// A slot's part in a bundle.
struct alignas(8) Member {
  int32_t row;  // Or kNone.
  float weight;
};
static_assert(sizeof(Member) == kRowListEntryBytes);
static_assert(sizeof(ErrorReport) == kReportBytes && sizeof(Put) <= kPutBytes);

}  // namespace ep

namespace ep::EP_TARGET {

template <class T>
EP_FN T* at(char* base, int64_t offset) {
  return reinterpret_cast<T*>(base + offset);
}

EP_FN bool runs(const KernelArgs& s, Phase task) { return s.phases >> static_cast<int>(task) & 1; }

EP_FN int first_expert(const KernelArgs& s, int rank) {
  return rank * s.slots_per_rank + lesser(rank, s.ranks_with_extra_slot);
}

EP_FN int local_experts(const KernelArgs& s, int rank) { return s.slots_per_rank + (rank < s.ranks_with_extra_slot); }

// Divides a value below 2^16, given the divisor's reciprocal from the step.
EP_FN int quotient(uint32_t value, uint64_t reciprocal) { return static_cast<int>(value * reciprocal >> 32); }

EP_FN int owner_of(const KernelArgs& s, int expert) {
  const int in_larger_ranks = s.ranks_with_extra_slot * (s.slots_per_rank + 1);
  return expert < in_larger_ranks ? quotient(expert, s.slots_plus_one_reciprocal)
                                  : s.ranks_with_extra_slot + quotient(expert - in_larger_ranks, s.slots_reciprocal);
}

EP_FN int tile_tokens(const KernelArgs& s) { return 1 << s.tile_shift; }
EP_FN int tiles_for(const KernelArgs& s, int tokens) { return (tokens + tile_tokens(s) - 1) >> s.tile_shift; }

// Block: starts to fetch the lane's state and tables. The model's own kernels will have pushed them out of cache, and a
// step would otherwise miss on one after another.
EP_FN void warm_tables(const KernelArgs& s) { warm(reinterpret_cast<const char*>(s.state), s.table_bytes); }

// Tokens are counted into buckets: one for each expert; one for each rank, holding its rows in layout token and its
// bundles otherwise; and, not announced, one for each out link.
EP_FN int rank_bucket(const KernelArgs& s, int rank) { return s.expert_slots + rank; }
EP_FN int announced_buckets(const KernelArgs& s) { return s.expert_slots + s.ranks; }
EP_FN int link_bucket(const KernelArgs& s, int link) { return announced_buckets(s) + link; }
EP_FN int32_t* tile_bases(const KernelArgs& s, int tile) {
  return s.tile_offsets + int64_t{tile} * link_bucket(s, s.out_link_count);
}
EP_FN int32_t* source_bases(const KernelArgs& s, int source) {
  return s.source_offsets + int64_t{source} * announced_buckets(s);
}

// Signals and mail come in two sets, used in turn. A rank starts call n + 2 only when it has heard every rank announce
// n + 1, and they have all finished with call n by then.
constexpr int kAnnounceSignal = 0;
constexpr int kRowsSignal = 1;
EP_FN int chunk_signal(int chunk) { return kFixedSignals + chunk; }

EP_FN int64_t signal_at(const KernelArgs& s, uint64_t call, int signal, int source) {
  return ((static_cast<int64_t>(call & 1) * s.signals_per_rank + signal) * s.ranks + source) * 8;
}

EP_FN int64_t mail_at(const KernelArgs& s, uint64_t call, int source) {
  return s.announcements_at + (static_cast<int64_t>(call & 1) * s.ranks + source) * s.announcement_bytes;
}

// Where a source's signals, mail and records arrive on this rank.
EP_FN char* arrivals_from(const KernelArgs& s, int source) {
  return s.island_ranks == s.ranks || s.peers[source].window ? s.window : s.staging;
}

// The offset of a chunk within a link's area, in the inbox that a batch uses.
EP_FN int64_t chunk_at(const KernelArgs& s, uint64_t batch_call, bool remote) {
  return static_cast<int64_t>(batch_call & 1) * (remote ? s.staging_inbox_stride : s.window_inbox_stride) +
         s.chunk * s.chunk_bytes;
}

EP_FN Choice* record_slots(char* record) { return at<Choice>(record, kRecordChoicesAt); }

EP_FN Target record_target(const KernelArgs& s, char* record) {
  return {record + s.record_row_at, record + kRecordChoicesAt + s.top_k * kChoiceBytes, 4, Reuse::kSoon, 0};
}

// The routing kept from a record that came over the network.
EP_FN Choice* kept_slots(const KernelArgs& s, int link, int record) {
  return s.forwarded_choices + (int64_t{link} * s.max_tokens + s.chunk * s.chunk_tokens + record) * s.top_k;
}

// For each in link, how many of the current chunk's records came by it and those before it.
EP_FN int32_t* record_ends(const KernelArgs& s) { return s.record_ends + int64_t{s.chunk} * s.ranks; }
EP_FN int records_below(const KernelArgs& s, int link) { return link == 0 ? 0 : record_ends(s)[link - 1]; }

EP_FN Target row_target(const KernelArgs& s, char* window, int row) {
  int64_t scales = row * s.scale_row_pitch;
  if (s.layout == Layout::kMasked && s.scale_words > 0) {
    scales = row / s.slab_rows * s.scale_slab_pitch + row % s.slab_rows * s.scale_row_pitch;
  }
  return {window + s.rows_at + row * s.row_pitch, window + s.scales_at + scales,
          static_cast<uint32_t>(s.scale_word_pitch), Reuse::kLate, 0};
}

EP_FN char* output_row(const KernelArgs& s, char* window, int row) {
  return window + s.outputs_at + row * s.output_pitch;
}

EP_FN Member* bundle_members(const KernelArgs& s, char* window, int bundle) {
  return at<Member>(window, s.row_lists_at) + int64_t{bundle} * s.top_k;
}

}  // namespace ep::EP_TARGET
