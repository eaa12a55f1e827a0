// Storing one token: its row and scales at a list of targets, and its routing beside its final rows.
#pragma once

#include "token.h"

namespace ep::EP_TARGET {

// A row to read, with its scales if it is FP8.
struct Origin {
  const char* row;
  DataType type;
  const char* scales;
  int64_t word_pitch;
  bool packed;
};

// A row that is already in the batch's format.
EP_FN Origin stored_origin(const Step& s, const Target& stored, int64_t word_pitch) {
  const int width = s.row_bytes / s.hidden;
  const DataType type = width == 1 ? DataType::kFp8E4m3 : width == 2 ? DataType::kBf16 : DataType::kFp32;
  return {stored.row, type, stored.scales, word_pitch, s.scale_format == ScaleFormat::kPackedUe8m0};
}

// Warp: copies the scales of a span. Packed ones can be widened to FP32; the host refuses the reverse.
EP_FN void copy_scales(const Step& s, const Origin& from, const Targets& to, Span span) {
  const bool packed = s.scale_format == ScaleFormat::kPackedUe8m0;
  const int channels = packed ? kUnit : kScaleBlock;
  for (int word = span.begin / channels + lane(); word < divide_up(span.end, channels); word += kWarpSize) {
    uint32_t bits;
    if (from.packed == packed) {
      bits = *reinterpret_cast<const uint32_t*>(from.scales + word * from.word_pitch);
    } else {
      const uint32_t exponent = static_cast<uint8_t>(from.scales[word / 4 * from.word_pitch + word % 4]);
      bits = exponent == 0 ? 0x00400000 : exponent == 255 ? kNanBits : exponent << 23;
    }
    for (int i = 0; i < to.count; ++i)
      *at<uint32_t>(to.list[i].scales, word * (i < to.finals ? to.word_pitch : 4)) = bits;
  }
}

// Warp: copies a span of a row, and its scales, to every target.
EP_FN void copy_token(const Step& s, const Origin& from, const Targets& to, Span span) {
  if (to.count == 0) return;
  copy_row(from.row, to, span.begin * size_of(from.type), span.end * size_of(from.type));
  if (s.scale_words > 0) copy_scales(s, from, to, span);
}

// Warp: writes what the owners learn of a token besides its row.
EP_FN void store_routing(const Step& s, int source, int token, const Placed* places) {
  for (int k = lane(); k < s.top_k; k += kWarpSize) {
    const Placed& placed = places[k];
    if (placed.window == nullptr) continue;
    at<int32_t>(placed.window, s.source_ranks_at)[placed.row] = source;
    at<int32_t>(placed.window, s.source_tokens_at)[placed.row] = token;
    if (s.layout != Layout::kToken) at<float>(placed.window, s.weights_at)[placed.row] = placed.weight;
    if (s.layout == Layout::kExpert) {
      at<int32_t>(placed.window, s.row_experts_at)[placed.row] =
          placed.expert - first_expert(s, owner_of(s, placed.expert));
    }
  }
  for (int j = 0; j < s.top_k; ++j) {
    const Placed& lead = places[j];
    if (!leads(lead)) continue;
    if (s.layout == Layout::kToken) {
      const int owner = owner_of(s, lead.expert);
      const int64_t first = int64_t{lead.row} * s.top_k;
      will_store_after(at<int32_t>(lead.window, s.token_ids_at) + first);
      will_store_after(at<float>(lead.window, s.weights_at) + first);
      will_store_after(at<int32_t>(lead.window, s.source_ranks_at) + lead.row);
      will_store_after(at<int32_t>(lead.window, s.source_tokens_at) + lead.row);
      for (int k = lane(); k < s.top_k; k += kWarpSize) {
        const uint32_t local = static_cast<uint32_t>(places[k].expert) - first_expert(s, owner);
        at<int32_t>(lead.window, s.token_ids_at)[first + k] =
            local < static_cast<uint32_t>(local_experts(s, owner)) ? static_cast<int32_t>(local) : kNone;
        at<float>(lead.window, s.weights_at)[first + k] = places[k].weight;
      }
    } else if (lead.bundle >= 0) {
      for (int k = lane(); k < s.top_k; k += kWarpSize) {
        bundle_members(s, lead.window, lead.bundle)[k] = {places[k].window == lead.window ? places[k].row : kNone,
                                                          places[k].weight};
      }
    }
  }
}

// Warp: lists a token's final rows within reach, from slot_at(k), and with the row's first span stores their routing.
// Only a rank's own kernel writes more than one of a token's rows on it; after any other, SETTLE makes the copies.
template <class SlotAt>
EP_FN Targets final_targets(const Step& s, char* memory, int source, int token, Reach reach, Span span,
                            SlotAt slot_at) {
  Target* list = warp_list<Target>(s, memory);
  Placed* places = warp_places(s, memory);
  int count = 0;
  for (int low = 0; low < s.top_k && reach != Reach::kNobody; low += kWarpSize) {
    const int k = low + lane();
    Target target{};
    if (k < s.top_k) {
      const Placed placed = places[k] = place_slot(s, source, reach, slot_at(k));
      if (reach == Reach::kSelf ? placed.window != nullptr : leads(placed))
        target = row_target(s, placed.window, placed.row);
    }
    append(list, count, target.row != nullptr, target);
  }
  sync_warp();
  if (span.begin == 0 && count > 0) store_routing(s, source, token, places);
  return {list, count, count, s.scale_word_pitch};
}

}  // namespace ep::EP_TARGET
