// Carrying the gradients of routing weights back from the experts' ranks, beside combine's rows.
#pragma once

#include "token.h"

namespace ep::EP_TARGET {

// The gradient of a token's slot k, from slot_at(j); 0 if the slot is skipped or its owner is out of reach.
template <class SlotAt>
EP_FN float gradient_within_reach(const KernelArgs& s, int source, Reach reach, int k, SlotAt slot_at) {
  const uint32_t expert = slot_at(k).expert;
  if (expert >= static_cast<uint32_t>(s.expert_slots)) return 0;
  const bool by_token = s.layout == Layout::kToken;
  const int owner = owner_of(s, expert);
  // The row was made by the first slot with the same rank, in layout token, or else the same expert.
  const uint32_t low = by_token ? first_expert(s, owner) : expert;
  const uint32_t range = by_token ? local_experts(s, owner) : 1;
  int maker = 0;
  while (maker < k && slot_at(maker).expert - low >= range) ++maker;
  const Placed placed = place_slot(s, source, reach, slot_at(maker));
  if (placed.window == nullptr) return 0;
  return at<float>(placed.window, s.gradients_at)[by_token ? int64_t{placed.row} * s.top_k + k : placed.row];
}

// A reply's gradients follow its row.
EP_FN float* reply_gradients(const KernelArgs& s, char* reply) { return at<float>(reply, s.output_pitch); }

// The gradient of one of this rank's slots. reply_at(place) gives the reply to a record that crossed the network.
template <class ReplyAt>
EP_FN float own_gradient(const KernelArgs& s, int token, int k, ReplyAt reply_at) {
  const int expert = own_slot(s, token, k).expert;
  if (expert == kNone) return 0;
  const Peer& owner = s.peers[owner_of(s, expert)];
  if (owner.window != nullptr) {
    return gradient_within_reach(s, s.rank, Reach::kIsland, k, [&](int j) { return own_slot(s, token, j); });
  }
  int maker = 0;
  while (maker < k && own_record(s, token, maker).link != owner.out_link) ++maker;
  return reply_gradients(s, reply_at(own_record(s, token, maker)))[k];
}

EP_FN float& result_gradient(const KernelArgs& s, int token, int k) {
  return s.result_gradients[token * s.gradient_row_stride + k * s.gradient_stride];
}

}  // namespace ep::EP_TARGET
