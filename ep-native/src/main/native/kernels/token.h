// Finding a token's rows and records from its slots.
#pragma once

#include "signal.h"

namespace ep::EP_TARGET {

// A slot with its place at the owner. `window` is null for a slot that makes no row within reach.
struct Placed {
  char* window;
  int32_t expert;
  int32_t row;
  int32_t bundle;
  float weight;
};

// The tokens of this rank in the current chunk.
struct Chunk {
  int first;
  int tokens;
};

EP_FN Chunk own_chunk(const KernelArgs& s) {
  const int first = s.chunk * s.chunk_tokens;
  return {first, greater(0, lesser(s.chunk_tokens, s.tokens - first))};
}

// How many of this rank's records for a link come from tokens before this one, which starts a tile or ends the batch.
EP_FN int records_before(const KernelArgs& s, int link, int token) {
  return tile_bases(s, tiles_for(s, lesser(token, s.tokens)))[link_bucket(s, link)];
}

// One of this rank's slots, with its places counted over the whole batch, as records carry it.
EP_FN Choice own_slot(const KernelArgs& s, int token, int k) {
  Choice slot = s.choices[int64_t{token} * s.top_k + k];
  if (slot.row == kNone || token < tile_tokens(s)) return slot;
  const int32_t* bases = tile_bases(s, token >> s.tile_shift);
  const int32_t rank_base = bases[rank_bucket(s, owner_of(s, slot.expert))];
  slot.row += s.layout == Layout::kToken ? rank_base : bases[slot.expert];
  if (slot.bundle >= 0) slot.bundle += rank_base;
  return slot;
}

// A record of one of this rank's tokens: its link, and its number within the chunk.
struct RecordPlace {
  int link;  // kNone if the slot makes no record.
  int index;
};

EP_FN RecordPlace own_record(const KernelArgs& s, int token, int k) {
  if (s.out_link_count == 0) return {kNone, 0};
  const int64_t i = int64_t{token} * s.top_k + k;
  const int place = s.record_indexes[i];
  const int expert = s.choices[i].expert;
  if (place == kNone) return {kNone, 0};
  const int link = s.peers[owner_of(s, expert)].out_link;
  const int first = s.chunk * s.chunk_tokens;
  if (token - first < tile_tokens(s)) return {link, place};
  return {link, place + records_before(s, link, token & -tile_tokens(s)) - records_before(s, link, first)};
}

// Which ranks' rows a step handles.
enum class Reach { kNobody, kSelf, kIsland };

// The reach of a step that works on records.
EP_FN Reach forwarding_reach(const KernelArgs& s) { return s.low_latency ? Reach::kSelf : Reach::kIsland; }

// Finds a slot's row at its owner. The slot may have come over the network, so nothing in it is trusted.
EP_FN Placed place_slot(const KernelArgs& s, int source, Reach reach, const Choice& slot) {
  Placed placed{nullptr, slot.expert, kNone, kFollower, slot.weight};
  if (slot.row == kNone || reach == Reach::kNobody) return placed;
  if (static_cast<uint32_t>(slot.expert) >= static_cast<uint32_t>(s.expert_slots)) {
    fail(s, ErrorCode::kCorrupt, source, 0, 0);
    return placed;
  }
  const int owner = owner_of(s, slot.expert);
  if (reach == Reach::kSelf && owner != s.rank) return placed;
  // These loads do not depend on each other. For an owner in another island, the sums are stale and go unused.
  char* window = s.peers[owner].window;
  const int32_t* bases = source_bases(s, source);
  const int64_t rank_base = bases[rank_bucket(s, owner)];
  const int64_t row_base =
      s.layout == Layout::kToken ? rank_base : int64_t{s.expert_starts[slot.expert]} + bases[slot.expert];
  if (window == nullptr) return placed;
  const int64_t row = row_base + slot.row;
  const int64_t bundle = slot.bundle < 0 ? slot.bundle : rank_base + slot.bundle;
  if (slot.row < 0 || row >= s.padded_capacity || bundle >= s.max_row_lists) {
    fail(s, ErrorCode::kCorrupt, source, 0, 0);
    return placed;
  }
  return {window, slot.expert, static_cast<int32_t>(row), static_cast<int32_t>(bundle), slot.weight};
}

// Whether this is the row that stands for its token on its rank.
EP_FN bool leads(const Placed& placed) { return placed.window != nullptr && placed.bundle != kFollower; }

}  // namespace ep::EP_TARGET
