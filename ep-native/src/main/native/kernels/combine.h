// The steps of combine: STAGE, FOLD, REPLY and REDUCE. For a refused batch they talk to no one, and REDUCE writes NaN.
#pragma once

#include "forward.h"
#include "gradients.h"
#include "scatter.h"

namespace ep::EP_TARGET {

// Block: whether there is a batch to combine.
EP_FN bool has_batch(const KernelArgs& s) {
  const bool refused = s.state->batch_refused;
  return !has_failed(s) && !refused;
}

// Whether this rank's outputs cannot be used: the host refused them, or they stop before the batch's last row.
EP_FN bool lacks_outputs(const KernelArgs& s) {
  return s.host_error.code != ErrorCode::kNone || s.input_rows < *s.row_count;
}

EP_FN void stage(const KernelArgs& s) {
  if (!has_batch(s) || lacks_outputs(s)) return;
  const bool masked = s.layout == Layout::kMasked;
  const int width = size_of(s.output_type);
  // A warp takes a row, and its turn runs on from slab to slab.
  int row = warp() * blocks() + block();
  for (int slab = 0; slab < (masked ? local_experts(s, s.rank) : 1); ++slab) {
    const int rows = masked ? s.expert_counts[slab] : *s.row_count;
    for (; row < rows; row += blocks() * warps()) {
      copy_piece(s.input + slab * s.input_slab_pitch + row * s.input_pitch,
                 output_row(s, s.window, slab * s.slab_rows + row), Reuse::kLate, 0, s.hidden * width);
    }
    row -= rows;
  }
}

struct Fold : BundleJob<Term> {
  EP_MEMBER Term entry(const Row& bundle, int k, Placed&) const {
    const Member member = at<Member>(bundle.at, 0)[k];
    return member.row == kNone ? Term{} : Term{output_row(s, s.window, member.row), s.weighted ? member.weight : 1.0f};
  }

  EP_MEMBER void move(const Row&, const Term* terms, int count, Span span) const {
    if (count > 0) sum_rows(s.output_type, terms, count, const_cast<char*>(terms[0].row), Reuse::kSoon, span);
  }
};

EP_FN void fold(const KernelArgs& s, uint64_t call, char* memory) {
  EP_SHARED ErrorReport too_short;
  const int bundles = s.state->bundles;
  const bool refuses = lacks_outputs(s);
  if (!has_batch(s)) return;

  move_rows(s, memory, refuses ? 0 : bundles, kSumUnits, Fold{{{s}}});
  if (thread() == 0 && refuses) describe(&too_short, ErrorCode::kTooFewOutputs, s.rank, s.input_rows, *s.row_count, 0);
  if (bundles == 0 && !refuses ? block() != 0 : !is_last_block(s)) return;
  announce(s, call, combine_call(s),
           !refuses                                ? nullptr
           : s.host_error.code != ErrorCode::kNone ? &s.host_error
                                                   : &too_short,
           nullptr, 0, [](Put&) {});
}

// The output that a slot stands for, if it leads on a rank within reach. A bundle was weighted as it was folded.
EP_FN Term output_term(const KernelArgs& s, const Placed& placed) {
  if (!leads(placed)) return {nullptr, 0};
  return {output_row(s, placed.window, placed.row), s.weighted && placed.bundle == kAlone ? placed.weight : 1.0f};
}

struct Reply : Job<Term> {
  uint64_t batch_call;

  EP_MEMBER Row locate(int number) const { return locate_record(s, batch_call, number, s.partial_sum_bytes); }

  EP_MEMBER Term entry(const Row& reply, int k, Placed&) const {
    const auto slot_at = [&](int j) { return kept_slots(s, reply.link, reply.index)[j]; };
    const int source = source_of(s, reply);
    if (s.carries_gradients) {
      reply_gradients(s, reply.at)[k] = gradient_within_reach(s, source, forwarding_reach(s), k, slot_at);
    }
    return output_term(s, place_slot(s, source, forwarding_reach(s), slot_at(k)));
  }

  EP_MEMBER void move(const Row& reply, const Term* terms, int count, Span span) const {
    sum_rows(s.output_type, terms, count, reply.at, Reuse::kSoon, span);
  }
};

EP_FN void reply(const KernelArgs& s, uint64_t call, char* memory) {
  const uint64_t batch_call = call - 1;
  bool refused = lacks_outputs(s);
  if (!has_batch(s)) return;
  // In low latency the rows are all this rank's own, so there is nobody to wait for.
  if (!s.low_latency) {
    const Verdict verdict = await_verdict(s, call, combine_call(s));
    if (verdict.failed) return;
    refused = is_refused(s, verdict);
  }

  move_rows(s, memory, refused ? 0 : records_below(s, s.in_network_links), kSumUnits, Reply{{s}, batch_call});
  if (!is_last_block(s)) return;
  post_puts(s, combine_call(s), s.in_network_links, [&](int link) {
    const Link& in = s.in_links[link];
    Put put = signalled_put(s, in.peer, call, chunk_signal(s.chunk), signal_word(call, combine_call(s), 0));
    put.source = in.local_at + chunk_at(s, batch_call, true);
    put.destination = in.remote_at + chunk_at(s, batch_call, true);
    put.bytes = refused ? 0 : (record_ends(s)[link] - records_below(s, link)) * s.partial_sum_bytes;
    return put;
  });
}

// Block: waits for the announcements and the chunk's replies. True if there is a result to sum.
EP_FN bool await_outputs(const KernelArgs& s, uint64_t call) {
  const Verdict verdict = await_verdict(s, call, combine_call(s));
  if (verdict.failed) return false;
  Patience patience{combine_call(s)};
  bool lost = false;
  for (int link = thread(); link < s.out_network_links; link += threads()) {
    uint64_t word;
    lost |= !await_signal(s, patience, call, chunk_signal(s.chunk), static_cast<int>(s.out_links[link].peer), word);
  }
  if (s.out_network_links > 0 && block_any(lost)) return false;
  if (is_refused(s, verdict) && s.last_launch && block() == 0) report_verdict(s, call, combine_call(s), verdict);
  return !is_refused(s, verdict);
}

// Grid: fills the results of some tokens with NaN, so that a partial result cannot pass for a whole one.
EP_FN void spoil_results(const KernelArgs& s, int first, int end) {
  // All ones is a NaN in each type.
  const int halves = s.hidden * size_of(s.output_type) / 2;
  for (int token = first + warp() * blocks() + block(); token < end; token += blocks() * warps()) {
    for (int i = lane(); i < halves; i += kWarpSize) at<uint16_t>(s.result, token * s.result_pitch)[i] = 0xffff;
    for (int k = lane(); k < s.top_k && s.carries_gradients; k += kWarpSize)
      result_gradient(s, token, k) = as_float(kNanBits);
  }
}

struct Reduce : Job<Term> {
  uint64_t batch_call;
  int first_token;

  EP_MEMBER Row locate(int index) const {
    const int token = first_token + index;
    return {s.result + token * s.result_pitch, token, kNone};
  }

  EP_MEMBER Term entry(const Row& result, int k, Placed&) const {
    const int token = result.index;
    const auto reply_at = [&](RecordPlace record) {
      return out_records(s, batch_call, record.link) + record.index * s.partial_sum_bytes;
    };
    if (s.carries_gradients) result_gradient(s, token, k) = own_gradient(s, token, k, reply_at);
    const RecordPlace record = s.out_network_links > 0 ? own_record(s, token, k) : RecordPlace{kNone, 0};
    if (record.link != kNone && record.link < s.out_network_links) return {reply_at(record), 1.0f};
    return output_term(s, place_slot(s, s.rank, Reach::kIsland, own_slot(s, token, k)));
  }

  EP_MEMBER Term last_entry(const Row& result) const {
    return {s.bias == nullptr ? nullptr : s.bias + result.index * s.bias_pitch, 1.0f};
  }

  EP_MEMBER void move(const Row& result, const Term* terms, int count, Span span) const {
    sum_rows(s.output_type, terms, count, result.at, Reuse::kLate, span);
  }
};

EP_FN void reduce(const KernelArgs& s, uint64_t call, char* memory) {
  const Chunk chunk = own_chunk(s);
  const bool sound = has_batch(s) && await_outputs(s, call);
  if (s.last_launch) report_finished(s);
  if (sound) {
    move_rows(s, memory, chunk.tokens, kSumUnits, Reduce{{s}, call - 1, chunk.first});
  } else {
    spoil_results(s, chunk.first, chunk.first + chunk.tokens);
  }
}

}  // namespace ep::EP_TARGET
