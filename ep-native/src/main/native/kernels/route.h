// ROUTE: gives each of this rank's slots its place in its buckets, and announces the counts.
//
// A block takes a tile of tokens and sets, for each bucket, one bit for each token in it. A token's place is the number
// of bits before its own, so the order is fixed and an id repeated in a token counts once.
#pragma once

#include "signal.h"

namespace ep::EP_TARGET {

constexpr int kTileWords = kMaxTileTokens / 32;
constexpr int kBucketsAtOnce = 1024;

// A slot while it is routed. It has a place in each of its buckets that is not kNone.
struct Routed {
  int32_t expert;
  int32_t link;
  int32_t rank_bucket;
  int32_t link_bucket;
};

struct Tile {
  Routed slots[kMaxTileChoices];
  int32_t experts[kMaxTileChoices];  // Theirs again, side by side.
  alignas(16) uint32_t bits[kBucketsAtOnce][kTileWords];
};

// A slot of this rank: its token within the tile and within the batch, its place in the token, and in
// KernelArgs::slots.
struct SlotIndex {
  int in_tile;
  int token;
  int k;
  int64_t index;
};

EP_FN SlotIndex slot_index(const KernelArgs& s, int tile, int i) {
  const int first_token = tile << s.tile_shift;
  const int in_tile = quotient(i, s.top_k_reciprocal);
  return {in_tile, first_token + in_tile, i - in_tile * s.top_k, int64_t{first_token} * s.top_k + i};
}

EP_FN int64_t id_of(const KernelArgs& s, int token, int k) {
  const int64_t index = token * s.id_row_stride + k * s.id_stride;
  return s.ids_are_int64 ? reinterpret_cast<const int64_t*>(s.ids)[index]
                         : reinterpret_cast<const int32_t*>(s.ids)[index];
}

EP_FN float weight_of(const KernelArgs& s, int token, int k) {
  return s.routing_weights[token * s.weight_row_stride + k * s.weight_stride];
}

// Where the placement sends a token for one of the model's experts: kNone, if it was lost with its rank.
EP_FN int32_t replica_of(const KernelArgs& s, int id, int token) {
  const int32_t count = s.replica_table[2 * id];
  const int32_t choice = s.replica_table[2 * id + 1];
  return count <= 1 ? choice : s.replica_table[choice + (s.rank + token) % count];
}

// Reads a slot's id and weight.
EP_FN void load_slot(const KernelArgs& s, Routed& routed, const SlotIndex& at) {
  const int64_t id = id_of(s, at.token, at.k);
  const float weight = weight_of(s, at.token, at.k);
  const int32_t expert = id >= 0 && id < s.model_experts ? replica_of(s, static_cast<int>(id), at.token) : kNone;
  const bool valid = expert != kNone;
  if (!valid && id != -1) atomic_max(&s.state->first_bad_slot, ~static_cast<uint32_t>(at.index));
  routed = {expert, valid && s.out_link_count > 0 ? s.peers[owner_of(s, expert)].out_link : kNone, kNone, kNone};
  s.choices[at.index] = {expert, weight, kNone, kFollower};
  if (s.out_link_count > 0) s.record_indexes[at.index] = kNone;
}

// Marks a slot whose id came earlier in its token, and so makes no row, by this rank bucket. It is in no range.
constexpr int32_t kRepeat = -2;

// Compares a slot with the others of its token, to decide which buckets it enters.
EP_FN void classify_slot(const KernelArgs& s, Routed* token, const int32_t* experts, const SlotIndex& at) {
  Routed& routed = token[at.k];
  const int expert = routed.expert;
  const int link = routed.link;
  if (expert == kNone) return;
  const int owner = owner_of(s, expert);
  const int low = first_expert(s, owner);
  const uint32_t owned = local_experts(s, owner);
  // Counted, a byte to a count, and not branched on: a processor cannot predict these, and can compare many at once.
  static_assert(kMaxTopK < 256);
  uint32_t counts = 0;
  for (int j = 0; j < s.top_k; ++j) {
    const uint32_t same = (experts[j] == expert) | (static_cast<uint32_t>(experts[j] - low) < owned) << 8;
    counts += same | (j < at.k ? same << 16 : 0);
  }
  const int same_ids = counts & 255, same_ranks = counts >> 8 & 255;
  const int earlier_ids = counts >> 16 & 255, earlier_ranks = counts >> 24;
  int earlier_links = 0;
  for (int j = 0; j < at.k && s.out_link_count > 0; ++j) earlier_links += token[j].link == link;

  const bool by_token = s.layout == Layout::kToken;
  if (earlier_links == 0 && link != kNone) routed.link_bucket = link_bucket(s, link);
  if (earlier_ranks == 0) {
    s.choices[at.index].bundle = kAlone;
    if (by_token || same_ranks > same_ids) routed.rank_bucket = rank_bucket(s, owner);
  }
  if (earlier_ids > 0) {
    routed.rank_bucket = kRepeat;
  } else if (same_ids > 1 && !by_token) {
    for (int j = at.k + 1; j < s.top_k; ++j) {
      if (token[j].expert == expert) s.choices[at.index].weight += weight_of(s, at.token, j);
    }
  }
}

// How many bits of a bucket come before a token's.
EP_FN int tokens_before(const uint32_t (&bits)[kTileWords], int token) {
  int count = 0;
  EP_UNROLL
  for (int word = 0; word < kTileWords; ++word)
    count += count_bits(bits[word] & low_bits(greater(token - 32 * word, 0)));
  return count;
}

// Block: counts and numbers a tile's tokens in the buckets from `low` on, as many as fit at once.
EP_FN void number_slots(const KernelArgs& s, Tile& tile, int index, int slots, int low) {
  const uint32_t buckets = lesser(kBucketsAtOnce, link_bucket(s, s.out_link_count) - low);
  const auto here = [&](int bucket) { return static_cast<uint32_t>(bucket - low) < buckets; };
  for (uint32_t i = thread(); i < buckets * kTileWords; i += threads()) tile.bits[i / kTileWords][i % kTileWords] = 0;
  sync_block();

  for (int i = thread(); i < slots; i += threads()) {
    const uint32_t token = slot_index(s, index, i).in_tile;
    const auto enter = [&](int bucket) {
      if (here(bucket)) atomic_or(&tile.bits[bucket - low][token / 32], 1u << token % 32);
    };
    enter(tile.slots[i].expert);
    enter(tile.slots[i].rank_bucket);
    enter(tile.slots[i].link_bucket);
  }
  sync_block();

  for (int i = thread(); i < slots; i += threads()) {
    const SlotIndex at = slot_index(s, index, i);
    const Routed routed = tile.slots[i];
    const auto place = [&](int bucket, int32_t& to) {
      if (here(bucket)) to = tokens_before(tile.bits[bucket - low], at.in_tile);
    };
    Choice& slot = s.choices[at.index];
    place(routed.rank_bucket, s.layout == Layout::kToken ? slot.row : slot.bundle);
    if (s.layout != Layout::kToken && routed.rank_bucket != kRepeat) place(routed.expert, slot.row);
    place(routed.link_bucket, s.record_indexes[at.index]);
  }
  for (uint32_t i = thread(); i < buckets; i += threads()) {
    tile_bases(s, index)[low + i] = tokens_before(tile.bits[i], kMaxTileTokens);
  }
  sync_block();
}

// The same for all buckets, by one thread that counts as it goes.
EP_FN void number_in_order(const KernelArgs& s, const Tile& tile, int index, int slots) {
  int32_t* counts = tile_bases(s, index);
  for (int bucket = 0; bucket < link_bucket(s, s.out_link_count); ++bucket) counts[bucket] = 0;
  const bool by_token = s.layout == Layout::kToken;
  const int64_t first = slot_index(s, index, 0).index;
  for (int i = 0; i < slots; ++i) {
    const Routed routed = tile.slots[i];
    if (routed.expert == kNone || routed.rank_bucket == kRepeat) continue;
    Choice& slot = s.choices[first + i];
    const int32_t row = counts[routed.expert]++;
    if (!by_token) slot.row = row;
    if (routed.rank_bucket != kNone) (by_token ? slot.row : slot.bundle) = counts[routed.rank_bucket]++;
    if (routed.link_bucket != kNone) s.record_indexes[first + i] = counts[routed.link_bucket]++;
  }
}

// Block: starts to fetch a tile's ids and weights.
EP_FN void warm_tile(const KernelArgs& s, int index) {
  const int token = (index << s.tile_shift) + thread();
  if (thread() >= tile_tokens(s) || token >= s.tokens) return;
  warm_line(s.ids + token * s.id_row_stride * (s.ids_are_int64 ? 8 : 4));
  warm_line(s.routing_weights + token * s.weight_row_stride);
}

// Block.
EP_FN void route_tile(const KernelArgs& s, Tile& tile, int index) {
  const int slots = lesser(tile_tokens(s), s.tokens - (index << s.tile_shift)) * s.top_k;
  for (int i = thread(); i < slots; i += threads()) {
    load_slot(s, tile.slots[i], slot_index(s, index, i));
    tile.experts[i] = tile.slots[i].expert;
  }
  sync_block();
  for (int i = thread(); i < slots; i += threads()) {
    const SlotIndex at = slot_index(s, index, i);
    classify_slot(s, &tile.slots[i - at.k], &tile.experts[i - at.k], at);
  }
  if (kNumbersInOrder) return number_in_order(s, tile, index, slots);
  for (int low = 0; low < link_bucket(s, s.out_link_count); low += kBucketsAtOnce)
    number_slots(s, tile, index, slots, low);
}

// Block: turns each tile's counts into those of the tiles before it. The row after the last tile gets the totals. A
// barrier must follow.
EP_FN void scan_tiles(const KernelArgs& s, int tiles) {
  constexpr int kAtOnce = 16;
  for (int bucket = thread(); bucket < link_bucket(s, s.out_link_count); bucket += threads()) {
    int32_t sum = 0;
    for (int first = 0; first < tiles; first += kAtOnce) {
      int32_t counts[kAtOnce];
      EP_UNROLL
      for (int i = 0; i < kAtOnce; ++i) counts[i] = first + i < tiles ? tile_bases(s, first + i)[bucket] : 0;
      EP_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < tiles) tile_bases(s, first + i)[bucket] = sum;
        sum += counts[i];
      }
    }
    tile_bases(s, tiles)[bucket] = sum;
  }
}

EP_FN void route(const KernelArgs& s, uint64_t call, char* memory) {
  Tile& tile = *at<Tile>(memory, 0);
  EP_SHARED ErrorReport found;
  // Routing touches nothing shared, so whether the group has ended is asked only before the announcement.
  const int tiles = tiles_for(s, s.tokens);
  for (int index = block(); index < tiles && !s.reuses_routing; index += blocks()) {
    warm_tile(s, index + blocks());
    route_tile(s, tile, index);
  }
  if (!is_last_block(s)) return;

  const bool failed = load_relaxed(&s.state->failed) != 0;
  const uint32_t bad = load_relaxed(&s.state->first_bad_slot);
  const bool spoiled = s.reuses_routing && !*s.routing_valid;
  if (!s.reuses_routing) scan_tiles(s, tiles);
  if (block_any(failed)) return;
  if (thread() == 0) {
    s.state->batch_call = call;
    s.state->stale_rows = s.state->used_rows[s.layout == Layout::kExpert];
    if (spoiled) describe(&found, ErrorCode::kInvalidHandle, s.rank, 0, 0, 0);
    if (bad != 0) {
      const int token = ~bad / s.top_k;
      const int k = ~bad % s.top_k;
      describe(&found, ErrorCode::kBadExpertId, s.rank, token, k, id_of(s, token, k));
      s.state->first_bad_slot = 0;
    }
  }
  if (bad != 0 || spoiled) sync_block();
  const ErrorReport* refusal = s.host_error.code != ErrorCode::kNone ? &s.host_error
                               : bad != 0 || spoiled                 ? &found
                                                                     : nullptr;
  announce(s, call, dispatch_call(s), refusal, tile_bases(s, tiles), announced_buckets(s), [](Put&) {});
}

}  // namespace ep::EP_TARGET
