// The sums of the kernel GENERAL_COMBINE, which has the options that the other combine kernels leave out: the order
// LAST_CHOICE, a second bias, and weight gradients that are summed over the ranks. Its phases are those of combine.h.
#pragma once

#include "combine.h"

namespace ep::EP_TARGET {

// Returns a number that is the same for those of a token's choices that share one operand in an island's sum.
EP_FN int operand_number(const KernelArgs& args, uint32_t slot) {
  if (!is_slot(args, slot)) return kNone;
  return args.brings_weights ? slot : owner_of(args, slot);
}

// An operand belongs to the first of the choices that share it. Returns the choice whose operand is added at top-k
// position k, or kNone. number_of(j) identifies the operand of choice j.
template <class NumberOf>
EP_FN int choice_added_at(const KernelArgs& args, int k, NumberOf number_of) {
  if (args.sum_order == SumOrder::kFirstChoice) return k;
  const int number = number_of(k);
  int first = k;
  bool is_last = true;
  for (int j = args.top_k - 1; j >= 0; --j) {
    if (number_of(j) != number) continue;
    is_last &= j <= k;
    first = j;
  }
  return is_last ? first : kNone;
}

// Returns column k of the gradients beside a choice's row in layout token, or 0 if the choice has no row in scope.
EP_FN float gradient_beside_row(const KernelArgs& args, int source, Scope scope, const Choice& choice, int k) {
  const ResolvedChoice row = resolve(args, source, scope, choice);
  return row.window == nullptr ? 0 : at<float>(row.window, args.gradients_at)[int64_t{row.row} * args.top_k + k];
}

struct GeneralGatewayMover : GatewayReduceMover<true> {
  EP_FN SumOperand list_entry(const Row& sum, int k, ResolvedChoice&) const {
    const Choice* choices = forwarded_choices(args, sum.link, sum.index);
    if (args.sums_gradients) {
      float total = 0;
      for (int j = 0; j < args.top_k; ++j)
        total += gradient_beside_row(args, source_of(args, sum), gateway_scope(args), choices[j], k);
      partial_sum_gradients(args, sum.address)[k] = total;
    } else if (args.carries_gradients) {
      store_gradient(sum, k);
    }
    const int choice = choice_added_at(args, k, [&](int j) { return operand_number(args, choices[j].slot); });
    return choice == kNone ? SumOperand{} : operand(sum, choice);
  }
};

EP_FN void insert_operand(SumOperand* list, int& count, int position, SumOperand operand) {
  for (int i = count++; i > position; --i) list[i] = list[i - 1];
  list[position] = operand;
}

// A result's list has the operands of the result, and then those of its own island's sum if that sum is rounded.
// Row::link says how many of the latter there are.
struct GeneralFinalMover : FinalReduceMover<true> {
  // The two biases, and the own island's rounded sum.
  static constexpr int kExtraEntries = 3;

  EP_FN bool rounds_own_island() const {
    return args.sum_order == SumOrder::kLastChoice && !args.low_latency && args.out_network_links > 0;
  }

  // Returns the network link over which a choice's output returns, or kNone.
  EP_FN int network_link(int token, int k) const {
    const int slot = args.choices[int64_t{token} * args.top_k + k].slot;
    if (slot == kNone) return kNone;
    const Peer& owner = args.peers[owner_of(args, slot)];
    return owner.window == nullptr ? owner.out_link : kNone;
  }

  EP_FN float summed_gradient(int token, int k) const {
    float total = 0;
    for (int j = 0; j < args.top_k; ++j) {
      const RecordPosition record = own_record(args, token, j);
      total += record.link != kNone && record.link < args.out_network_links
                   ? partial_sum_gradients(args, partial_sum(record))[k]
                   : gradient_beside_row(args, args.rank, Scope::kIsland, own_choice(args, token, j), k);
    }
    return total;
  }

  EP_FN SumOperand list_entry(const Row& result, int k, ResolvedChoice&) const {
    const int token = result.index;
    if (args.sums_gradients) {
      result_gradient(args, token, k) = summed_gradient(token, k);
    } else if (args.carries_gradients) {
      store_gradient(token, k);
    }
    const int choice = choice_added_at(args, k, [&](int j) {
      const int link = network_link(token, j);
      return link != kNone ? kNone - 1 - link
                           : operand_number(args, args.choices[int64_t{token} * args.top_k + j].slot);
    });
    if (choice == kNone) return {};
    SumOperand entry = operand(token, choice);
    entry.in_own_island = network_link(token, k) == kNone;
    return entry;
  }

  EP_FN SumOperand extra_entry(const Row&) const { return {}; }

  EP_FN int complete_list(Row& result, SumOperand* list, int count) const {
    result.link = 0;
    for (int i = count - 1; i >= 0 && rounds_own_island(); --i) {
      const SumOperand own = list[i];
      if (!own.in_own_island) continue;
      if (result.link++ == 0) {
        // The island's sum passes through the result's row, and takes the place of the island's last operand.
        list[i] = {result.address, 1.0f};
      } else {
        --count;
        for (int j = i; j < count; ++j) list[j] = list[j + 1];
      }
      insert_operand(list, count, count - (result.link - 1), own);
    }
    int position = args.sum_order == SumOrder::kLastChoice ? 0 : count;
    if (args.bias != nullptr)
      insert_operand(list, count, position++, {args.bias + result.index * args.bias_pitch, 1.0f});
    if (args.second_bias != nullptr)
      insert_operand(list, count, position, {args.second_bias + result.index * args.second_bias_pitch, 1.0f});
    return count;
  }

  EP_FN void move(const Row& result, const SumOperand* list, int count, Span span) const {
    const int outer = count - result.link;
    EP_NO_UNROLL
    for (int is_final = result.link == 0; is_final < 2; ++is_final) {
      sum_rows(args.output_type, is_final ? list : list + outer, is_final ? outer : result.link, result.address,
               is_final ? CacheHint::kBypass : CacheHint::kKeep, span, args.biases_unaligned);
      sync_warp();
    }
  }
};

}  // namespace ep::EP_TARGET
