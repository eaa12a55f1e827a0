// In a backward pass, combine also returns the gradients of the routing weights from the experts' ranks to each token's
// rank. The functions here read those gradients from the windows and from the partial sums. Nothing here waits.
#pragma once

#include "row_lookup.h"

namespace ep::EP_TARGET {

// Returns the gradient of a token's choice k, or 0 if the choice is skipped or its owner is out of scope. choice_at(j)
// returns the token's choice j.
template <class ChoiceAt>
EP_FN float gradient_in_scope(const KernelArgs& args, int source, Scope scope, int k, ChoiceAt choice_at) {
  const uint32_t slot = choice_at(k).slot;
  if (!is_slot(args, slot)) return 0;
  const bool by_token = args.layout == Layout::kToken;
  const int owner = owner_of(args, slot);
  // The gradient lies beside the row, which belongs to the token's first choice of the same rank (layout token) or of
  // the same expert slot (other layouts).
  const uint32_t range_start = by_token ? first_slot(args, owner) : slot;
  const uint32_t range_size = by_token ? slot_count(args, owner) : 1;
  int first = 0;
  while (first < k && choice_at(first).slot - range_start >= range_size) ++first;
  const ResolvedChoice resolved = resolve(args, source, scope, choice_at(first));
  if (resolved.window == nullptr) return 0;
  return at<float>(resolved.window,
                   args.gradients_at)[by_token ? int64_t{resolved.row} * args.top_k + k : resolved.row];
}

// In a partial sum that returns over the network, the token's top-k gradients follow the row.
EP_FN float* partial_sum_gradients(const KernelArgs& args, char* partial_sum) {
  return at<float>(partial_sum, args.output_pitch);
}

// Returns the gradient of one of this rank's choices. partial_sum_at(record) returns the partial sum that came back for
// a record that crossed the network.
template <class PartialSumAt>
EP_FN float own_gradient(const KernelArgs& args, int token, int k, PartialSumAt partial_sum_at) {
  const int slot = own_choice(args, token, k).slot;
  if (slot == kNone) return 0;
  const Peer& owner = args.peers[owner_of(args, slot)];
  if (owner.window != nullptr) {
    return gradient_in_scope(args, args.rank, Scope::kIsland, k, [&](int j) { return own_choice(args, token, j); });
  }
  // The record belongs to the token's first choice on the same link.
  int first = 0;
  while (first < k && own_record(args, token, first).link != owner.out_link) ++first;
  return partial_sum_gradients(args, partial_sum_at(own_record(args, token, first)))[k];
}

EP_FN float& result_gradient(const KernelArgs& args, int token, int k) {
  return args.result_gradients[token * args.gradient_row_stride + k * args.gradient_stride];
}

}  // namespace ep::EP_TARGET
