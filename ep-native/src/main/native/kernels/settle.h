// SETTLE: waits for the island's rows, copies each bundle's first row to its others, and fills the gaps.
#pragma once

#include "deliver.h"

namespace ep::EP_TARGET {

// Warp: zeroes a padding row and marks it as nobody's.
EP_FN void pad_row(const Step& s, int row) {
  const Target target = row_target(s, s.window, row);
  for (int64_t i = lane(); i < s.row_pitch / 8; i += kWarpSize) at<uint64_t>(target.row, 0)[i] = 0;
  for (int word = lane(); word < s.scale_words; word += kWarpSize)
    *at<uint32_t>(target.scales, word * s.scale_word_pitch) = 0;
  if (lane() != 0) return;
  at<int32_t>(s.window, s.source_ranks_at)[row] = kNone;
  at<int32_t>(s.window, s.source_tokens_at)[row] = kNone;
  at<int32_t>(s.window, s.row_experts_at)[row] = kNone;
  at<float>(s.window, s.weights_at)[row] = 0;
}

// Grid: writes what no token does: the experts' padding, and -1 over the ids that a larger batch left behind.
EP_FN void fill_gaps(const Step& s) {
  if (s.layout == Layout::kMasked) return;
  const bool by_token = s.layout == Layout::kToken;
  int32_t* ids = at<int32_t>(s.window, by_token ? s.token_ids_at : s.row_experts_at);
  const int64_t width = by_token ? s.top_k : 1;
  const int64_t end = s.state->stale_rows * width;
  for (int64_t i = *s.row_count * width + block() * threads() + thread(); i < end; i += blocks() * threads())
    ids[i] = kNone;

  if (s.alignment == 1) return;
  const int candidates = local_experts(s, s.rank) * s.alignment;
  for (int i = warp() * blocks() + block(); i < candidates; i += blocks() * warps()) {
    const int last = s.expert_ends[i / s.alignment];
    const int used = last % s.alignment;
    if (used != 0 && i % s.alignment >= used) pad_row(s, last - used + i % s.alignment);
  }
}

// Warp: lists the rows of one of this rank's bundles, in slot order, as make(member).
template <class T, class Make>
EP_FN int list_members(const Step& s, int bundle, T* list, Make make) {
  int count = 0;
  for (int low = 0; low < s.top_k; low += kWarpSize) {
    const Member member = low + lane() < s.top_k ? bundle_members(s, s.window, bundle)[low + lane()] : Member{kNone, 0};
    append(list, count, member.row != kNone, make(Member{greater(member.row, 0), member.weight}));
  }
  sync_warp();
  return count;
}

EP_FN void settle(const Step& s, char* memory) {
  const uint64_t call = s.state->call;
  const int bundles = s.state->bundles;
  const bool failed = has_failed(s);
  fill_gaps(s);
  if (failed) return;

  Patience patience{dispatch_call(s)};
  bool lost = false;
  for (int i = thread(); i < s.island_ranks; i += threads()) {
    uint64_t word;
    lost |= !await_signal(s, patience, call, kRowsSignal, s.rank_order[i], word);
  }
  if (block_any(lost)) return;
  report_finished(s);

  Pieces(s, bundles).each(bundles, [&](int bundle, Span span) {
    Target* list = warp_list<Target>(s, memory);
    const int copies =
        list_members(s, bundle, list, [&](Member member) { return row_target(s, s.window, member.row); }) - 1;
    if (copies > 0)
      copy_token(s, stored_origin(s, list[0], s.scale_word_pitch), {list + 1, copies, copies, s.scale_word_pitch},
                 span);
  });
}

}  // namespace ep::EP_TARGET
