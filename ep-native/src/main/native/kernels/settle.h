// SETTLE: waits for the island's rows, copies each bundle's first row to its others, and fills the gaps.
#pragma once

#include "deliver.h"

namespace ep::EP_TARGET {

// Warp: zeroes a padding row and marks it as nobody's.
EP_FN void pad_row(const KernelArgs& s, int row) {
  const Target target = row_target(s, s.window, row);
  for (int64_t i = lane(); i < s.row_pitch / 8; i += kWarpSize) at<uint64_t>(target.row, 0)[i] = 0;
  for (int word = lane(); word < s.scale_words; word += kWarpSize)
    *at<uint32_t>(target.scales, int64_t{word} * target.word_pitch) = 0;
  if (lane() != 0) return;
  at<int32_t>(s.window, s.source_ranks_at)[row] = kNone;
  at<int32_t>(s.window, s.source_tokens_at)[row] = kNone;
  at<int32_t>(s.window, s.row_experts_at)[row] = kNone;
  at<float>(s.window, s.weights_at)[row] = 0;
}

// Grid: writes what no token does: the experts' padding, and -1 over the ids that a larger batch left behind.
EP_FN void fill_gaps(const KernelArgs& s) {
  if (s.layout == Layout::kMasked) return;
  const bool by_token = s.layout == Layout::kToken;
  int32_t* ids = at<int32_t>(s.window, by_token ? s.token_ids_at : s.row_experts_at);
  const int64_t width = by_token ? s.top_k : 1;
  const int64_t end = s.state->stale_rows * width;
  for (int64_t i = *s.row_count * width + block() * threads() + thread(); i < end; i += blocks() * threads())
    ids[i] = kNone;

  // Of a refused batch, a slower block may be writing ends that it is about to take back.
  if (s.alignment == 1 || s.state->batch_refused) return;
  const int candidates = local_experts(s, s.rank) * s.alignment;
  for (int i = warp() * blocks() + block(); i < candidates; i += blocks() * warps()) {
    const int last = s.expert_ends[i / s.alignment];
    const int used = last % s.alignment;
    if (used != 0 && i % s.alignment >= used) pad_row(s, last - used + i % s.alignment);
  }
}

// A job on this rank's bundles.
template <class T>
struct BundleJob : Job<T> {
  EP_MEMBER Row locate(int bundle) const {
    return {reinterpret_cast<char*>(bundle_members(this->s, this->s.window, bundle)), bundle, kNone};
  }
};

struct Spread : BundleJob<Target> {
  EP_MEMBER Target entry(const Row& bundle, int k, Placed&) const {
    const Member member = at<Member>(bundle.at, 0)[k];
    return member.row == kNone ? Target{} : row_target(s, s.window, member.row);
  }

  EP_MEMBER void move(const Row&, const Target* list, int count, Span span) const {
    if (count > 1) copy_token(s, stored_origin(s, list[0]), {list + 1, count - 1}, span);
  }
};

EP_FN void settle(const KernelArgs& s, uint64_t call, char* memory) {
  const int bundles = s.state->bundles;
  const bool failed = has_failed(s);
  fill_gaps(s);
  if (failed) return;

  // Without bundles there is nothing more to do, and one block can hold up the stream as well as all.
  if (bundles == 0 && block() != 0) return;
  Patience patience{dispatch_call(s)};
  bool lost = false;
  for (int i = thread(); i < s.island_ranks; i += threads()) {
    uint64_t word;
    lost |= !await_signal(s, patience, call, kRowsSignal, s.rank_order[i], word);
  }
  if (block_any(lost)) return;
  report_finished(s);

  move_rows(s, memory, bundles, copy_units(row_type(s)), Spread{{{s}}});
}

}  // namespace ep::EP_TARGET
