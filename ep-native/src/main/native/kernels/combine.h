// The steps of combine: STAGE, FOLD, REPLY and REDUCE. For a refused batch they talk to no one, and REDUCE writes NaN.
#pragma once

#include "forward.h"
#include "gradients.h"
#include "scatter.h"

namespace ep::EP_TARGET {

// Block: whether there is a batch to combine.
EP_FN bool has_batch(const Step& s) {
  const bool refused = s.state->batch_refused;
  return !has_failed(s) && !refused;
}

// Whether this rank's outputs cannot be used: the host refused them, or they stop before the batch's last row.
EP_FN bool lacks_outputs(const Step& s) { return s.refusal.cause != Cause::kNone || s.input_rows < *s.row_count; }

EP_FN void stage(const Step& s) {
  if (!has_batch(s) || lacks_outputs(s)) return;
  const bool masked = s.layout == Layout::kMasked;
  const int width = size_of(s.output_type);
  Pieces pieces(s, *s.row_count);
  for (int slab = 0; slab < (masked ? local_experts(s, s.rank) : 1); ++slab) {
    pieces.each(masked ? s.expert_counts[slab] : *s.row_count, [&](int row, Span span) {
      const Target target{output_row(s, s.window, slab * s.slab_rows + row), nullptr};
      copy_row(s.input + slab * s.input_slab_pitch + row * s.input_pitch, {&target, 1, 1, 0}, span.begin * width,
               span.end * width);
    });
  }
}

EP_FN void fold(const Step& s, char* memory) {
  EP_SHARED Report too_short;
  const int bundles = s.state->bundles;
  const bool refuses = lacks_outputs(s);
  if (!has_batch(s)) return;

  Pieces(s, bundles).each(refuses ? 0 : bundles, [&](int bundle, Span span) {
    Term* terms = warp_list<Term>(s, memory);
    const int count = list_members(s, bundle, terms, [&](Member member) {
      return Term{output_row(s, s.window, member.row), s.weighted ? member.weight : 1.0f};
    });
    if (count > 0) sum_rows(s.output_type, terms, count, const_cast<char*>(terms[0].row), Reuse::kSoon, span);
  });

  if (thread() == 0 && refuses) describe(&too_short, Cause::kOutputsShort, s.rank, s.input_rows, *s.row_count, 0);
  if (!is_last_block(s)) return;
  announce(s, combine_call(s),
           !refuses                          ? nullptr
           : s.refusal.cause != Cause::kNone ? &s.refusal
                                             : &too_short,
           nullptr, 0, [](Put&) {});
}

// The output that a slot stands for, if it leads on a rank within reach. A bundle was weighted as it was folded.
EP_FN Term output_term(const Step& s, const Placed& placed) {
  if (!leads(placed)) return {nullptr, 0};
  return {output_row(s, placed.window, placed.row), s.weighted && placed.bundle == kAlone ? placed.weight : 1.0f};
}

// Warp: sums, in slot order, the rows that term_at(k) gives, and then the bias if there is one.
template <class TermAt>
EP_FN void sum_token(const Step& s, char* memory, char* to, const char* bias, Reuse reuse, Span span, TermAt term_at) {
  Term* terms = warp_list<Term>(s, memory);
  int count = 0;
  for (int low = 0; low < s.top_k; low += kWarpSize) {
    const Term term = low + lane() < s.top_k ? term_at(low + lane()) : Term{nullptr, 0};
    append(terms, count, term.row != nullptr, term);
  }
  // One term too many for the list spills into the warp's places, which a sum does not use.
  if (bias != nullptr) append(terms, count, lane() == 0, Term{bias, 1.0f});
  sync_warp();
  sum_rows(s.output_type, terms, count, to, reuse, span);
}

EP_FN void reply(const Step& s, char* memory) {
  const uint64_t call = s.state->call;
  const uint64_t batch_call = s.state->batch_call;
  bool refused = lacks_outputs(s);
  if (!has_batch(s)) return;
  // In low latency the rows are all this rank's own, so there is nobody to wait for.
  if (!s.low_latency) {
    const Verdict verdict = await_verdict(s, call, combine_call(s));
    if (verdict.failed) return;
    refused = is_refused(s, verdict);
  }

  each_record(s, refused ? 0 : s.in_remote, [&](int link, int record, Span span) {
    const int source = static_cast<int>(s.in_links[link].peer);
    const auto slot_at = [&](int k) { return kept_slots(s, link, record)[k]; };
    char* to = in_records(s, batch_call, link) + record * s.reply_bytes;
    for (int k = lane(); k < s.top_k && s.carries_gradients && span.begin == 0; k += kWarpSize) {
      reply_gradients(s, to)[k] = gradient_within_reach(s, source, forwarding_reach(s), k, slot_at);
    }
    sum_token(s, memory, to, nullptr, Reuse::kSoon, span,
              [&](int k) { return output_term(s, place_slot(s, source, forwarding_reach(s), slot_at(k))); });
  });

  if (!is_last_block(s)) return;
  post_puts(s, combine_call(s), s.in_remote, [&](int link) {
    const Link& in = s.in_links[link];
    Put put = signalled_put(s, in.peer, call, chunk_signal(s.chunk), signal_word(call, combine_call(s), 0));
    put.source = in.local_at + chunk_at(s, batch_call, true);
    put.destination = in.remote_at + chunk_at(s, batch_call, true);
    put.bytes = refused ? 0 : record_counts(s)[link] * s.reply_bytes;
    return put;
  });
}

// Block: waits for the announcements and the chunk's replies. True if there is a result to sum.
EP_FN bool await_outputs(const Step& s, uint64_t call) {
  const Verdict verdict = await_verdict(s, call, combine_call(s));
  if (verdict.failed) return false;
  Patience patience{combine_call(s)};
  bool lost = false;
  for (int link = thread(); link < s.out_remote; link += threads()) {
    uint64_t word;
    lost |= !await_signal(s, patience, call, chunk_signal(s.chunk), static_cast<int>(s.out_links[link].peer), word);
  }
  if (s.out_remote > 0 && block_any(lost)) return false;
  if (is_refused(s, verdict) && s.last && block() == 0) report_verdict(s, call, combine_call(s), verdict);
  return !is_refused(s, verdict);
}

// Grid: fills the results of some tokens with NaN, so that a partial result cannot pass for a whole one.
EP_FN void spoil_results(const Step& s, int first, int end) {
  // All ones is a NaN in each type.
  const int halves = s.hidden * size_of(s.output_type) / 2;
  for (int token = first + warp() * blocks() + block(); token < end; token += blocks() * warps()) {
    for (int i = lane(); i < halves; i += kWarpSize) at<uint16_t>(s.result, token * s.result_pitch)[i] = 0xffff;
    for (int k = lane(); k < s.top_k && s.carries_gradients; k += kWarpSize)
      result_gradient(s, token, k) = as_float(kNanBits);
  }
}

EP_FN void reduce(const Step& s, char* memory) {
  const uint64_t call = s.state->call;
  const uint64_t batch_call = s.state->batch_call;
  const Chunk chunk = own_chunk(s);
  const bool sound = has_batch(s) && await_outputs(s, call);
  if (s.last) report_finished(s);
  if (!sound) {
    spoil_results(s, chunk.first, chunk.first + chunk.tokens);
    return;
  }

  const auto reply_at = [&](RecordPlace record) {
    return out_records(s, batch_call, record.link) + record.index * s.reply_bytes;
  };
  Pieces(s, chunk.tokens).each(chunk.tokens, [&](int index, Span span) {
    const int token = chunk.first + index;
    for (int k = lane(); k < s.top_k && s.carries_gradients && span.begin == 0; k += kWarpSize) {
      result_gradient(s, token, k) = own_gradient(s, token, k, reply_at);
    }
    const char* bias = s.bias == nullptr ? nullptr : s.bias + token * s.bias_pitch;
    sum_token(s, memory, s.result + token * s.result_pitch, bias, Reuse::kLate, span, [&](int k) {
      const RecordPlace record = s.out_remote > 0 ? own_record(s, token, k) : RecordPlace{kNone, 0};
      if (record.link != kNone && record.link < s.out_remote) return Term{reply_at(record), 1.0f};
      return output_term(s, place_slot(s, s.rank, Reach::kIsland, own_slot(s, token, k)));
    });
  });
}

}  // namespace ep::EP_TARGET
