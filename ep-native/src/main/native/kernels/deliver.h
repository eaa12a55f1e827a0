// Storing one token: its row and scales at a list of targets, and its routing beside its final rows.
#pragma once

#include "work.h"

namespace ep::EP_TARGET {

// A row to read, with its scales if it is FP8.
struct Origin {
  const char* row;
  DataType type;
  const char* scales;
  int64_t word_pitch;
  bool packed;
};

// A type as wide as that of the batch's rows.
EP_FN DataType row_type(const KernelArgs& s) {
  return s.row_bytes == s.hidden ? DataType::kFp8E4m3 : s.row_bytes == 2 * s.hidden ? DataType::kBf16 : DataType::kFp32;
}

// A row that is already in the batch's format.
EP_FN Origin stored_origin(const KernelArgs& s, const Target& stored) {
  return {stored.row, row_type(s), stored.scales, stored.word_pitch, s.scale_format == ScaleFormat::kPackedUe8m0};
}

// Warp: copies the scales of a span. Packed ones can be widened to FP32; the host refuses the reverse.
EP_FN void copy_scales(const KernelArgs& s, const Origin& from, const Targets& to, Span span) {
  const bool packed = s.scale_format == ScaleFormat::kPackedUe8m0;
  const int channels = packed ? kUnit : kScaleBlock;
  EP_ROLLED
  for (int word = span.begin / channels + lane(); word < divide_up(span.end, channels); word += kWarpSize) {
    uint32_t bits;
    if (from.packed == packed) {
      bits = *reinterpret_cast<const uint32_t*>(from.scales + word * from.word_pitch);
    } else {
      const uint32_t exponent = static_cast<uint8_t>(from.scales[word / 4 * from.word_pitch + word % 4]);
      bits = exponent == 0 ? 0x00400000 : exponent == 255 ? kNanBits : exponent << 23;
    }
    EP_ROLLED
    for (int i = 0; i < to.count; ++i) *at<uint32_t>(to.list[i].scales, int64_t{word} * to.list[i].word_pitch) = bits;
  }
}

// Warp: copies a span of a row, and its scales, to every target.
EP_FN void copy_token(const KernelArgs& s, const Origin& from, const Targets& to, Span span) {
  if (to.count == 0) return;
  copy_row(from.row, to, span.begin * size_of(from.type), span.end * size_of(from.type));
  if (s.scale_words > 0) copy_scales(s, from, to, span);
}

// The most units of a piece that is copied or cast from rows of this type.
EP_FN int copy_units(DataType type) { return kPieceBytes / kUnit / size_of(type); }

// A slot's final row, if this step writes it. Only a rank's own kernel writes more than one of a token's rows on it;
// after any other, SETTLE makes the copies.
EP_FN Target final_target(const KernelArgs& s, Reach reach, const Placed& placed, int k) {
  if (reach == Reach::kSelf ? placed.window == nullptr : !leads(placed)) return {};
  Target target = row_target(s, placed.window, placed.row);
  target.slot = static_cast<int16_t>(k);
  return target;
}

// Writes slot k's part of what the owners learn of a token besides its row.
EP_FN void store_routing(const KernelArgs& s, int source, int token, int k, const Placed* places,
                         const Targets& targets) {
  const Placed own = places[k];
  const bool by_token = s.layout == Layout::kToken;
  const bool routed = static_cast<uint32_t>(own.expert) < static_cast<uint32_t>(s.expert_slots);
  const int owner = routed ? owner_of(s, own.expert) : kNone;
  const int local = routed ? own.expert - first_expert(s, owner) : kNone;
  const char* home = routed && by_token ? s.peers[owner].window : nullptr;
  if (own.window != nullptr) {
    at<int32_t>(own.window, s.source_ranks_at)[own.row] = source;
    at<int32_t>(own.window, s.source_tokens_at)[own.row] = token;
    if (!by_token) at<float>(own.window, s.weights_at)[own.row] = own.weight;
    if (s.layout == Layout::kExpert) at<int32_t>(own.window, s.row_experts_at)[own.row] = local;
  }
  EP_ROLLED
  for (int t = 0; t < targets.count; ++t) {
    const Placed& lead = places[targets.list[t].slot];
    if (!leads(lead)) continue;
    if (by_token) {
      const int64_t index = int64_t{lead.row} * s.top_k + k;
      at<int32_t>(lead.window, s.token_ids_at)[index] = lead.window == home ? local : kNone;
      at<float>(lead.window, s.weights_at)[index] = own.weight;
    } else if (lead.bundle >= 0) {
      bundle_members(s, lead.window, lead.bundle)[k] = {own.window == lead.window ? own.row : kNone, own.weight};
    }
  }
}

}  // namespace ep::EP_TARGET
