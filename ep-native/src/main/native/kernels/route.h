// ROUTE: gives each of this rank's slots its place in its buckets, and announces the counts.
//
// A block takes a tile of tokens and sets, for each bucket, one bit for each token in it. A token's place is the number
// of bits before its own, so the order is fixed and an id repeated in a token counts once.
#pragma once

#include "signal.h"

namespace ep::EP_TARGET {

constexpr int kTileWords = kMaxTileTokens / 32;
constexpr int kBucketsAtOnce = 1024;

struct Tile {
  int32_t expert[kMaxTileSlots];
  int32_t link[kMaxTileSlots];
  // The buckets that a slot enters besides its expert's, or kNone.
  int32_t rank_bucket[kMaxTileSlots];
  int32_t link_bucket[kMaxTileSlots];
  uint32_t bits[kBucketsAtOnce][kTileWords];
};

EP_FN int64_t id_of(const Step& s, int token, int k) {
  const int64_t index = token * s.id_row_stride + k * s.id_stride;
  return s.ids_wide ? reinterpret_cast<const int64_t*>(s.ids)[index] : reinterpret_cast<const int32_t*>(s.ids)[index];
}

EP_FN float weight_of(const Step& s, int token, int k) {
  return s.routing_weights[token * s.weight_row_stride + k * s.weight_stride];
}

// Block: reads a tile's ids and weights.
EP_FN void load_tile(const Step& s, Tile& tile, int first_token, int slots) {
  for (int i = thread(); i < slots; i += threads()) {
    const int token = first_token + i / s.top_k;
    const int k = i % s.top_k;
    const int64_t id = id_of(s, token, k);
    const float weight = weight_of(s, token, k);
    const bool valid = id >= 0 && id < s.experts;
    if (!valid && id != -1) atomic_max(&s.state->first_bad_slot, ~static_cast<uint32_t>(token * s.top_k + k));
    tile.expert[i] = valid ? static_cast<int32_t>(id) : kNone;
    tile.link[i] = valid && s.out_count > 0 ? s.peers[owner_of(s, static_cast<int>(id))].link : kNone;
    s.slots[int64_t{first_token} * s.top_k + i] = {tile.expert[i], weight, kNone, kFollower};
  }
  sync_block();
}

// Compares a slot with the others of its token, to decide which buckets it enters. Slot::row is 0 if it makes a row.
EP_FN void classify_slot(const Step& s, Tile& tile, int first_token, int i) {
  const int expert = tile.expert[i];
  const int k = i % s.top_k;
  tile.rank_bucket[i] = tile.link_bucket[i] = kNone;
  s.record_places[int64_t{first_token} * s.top_k + i] = kNone;
  if (expert == kNone) return;

  const int owner = owner_of(s, expert);
  const int low = first_expert(s, owner);
  const uint32_t owned = local_experts(s, owner);
  bool first_of_id = true, first_of_rank = true, first_of_link = tile.link[i] != kNone;
  bool repeated = false, bundled = false;
  for (int j = 0; j < s.top_k; ++j) {
    const int other = tile.expert[i - k + j];
    const bool same_rank = static_cast<uint32_t>(other - low) < owned;
    first_of_id &= !(j < k && other == expert);
    first_of_rank &= !(j < k && same_rank);
    first_of_link &= !(j < k && tile.link[i - k + j] == tile.link[i]);
    repeated |= j > k && other == expert;
    bundled |= same_rank && other != expert;
  }

  const bool by_token = s.layout == Layout::kToken;
  Slot& slot = s.slots[int64_t{first_token} * s.top_k + i];
  if (by_token ? first_of_rank : first_of_id) slot.row = 0;
  if (first_of_rank) slot.bundle = kAlone;
  if (first_of_rank && (by_token || bundled)) tile.rank_bucket[i] = rank_bucket(s, owner);
  if (first_of_link) tile.link_bucket[i] = link_bucket(s, tile.link[i]);
  for (int j = k + 1; j < s.top_k && repeated && !by_token; ++j) {
    if (tile.expert[i - k + j] == expert) slot.weight += weight_of(s, first_token + i / s.top_k, j);
  }
}

// Block: counts and numbers a tile's tokens in the buckets from `low` on, as many as fit at once.
EP_FN void number_slots(const Step& s, Tile& tile, int index, int slots, int low) {
  const uint32_t buckets = lesser(kBucketsAtOnce, link_bucket(s, s.out_count) - low);
  const auto here = [&](int bucket) { return static_cast<uint32_t>(bucket - low) < buckets; };
  for (uint32_t i = thread(); i < buckets * kTileWords; i += threads()) tile.bits[i / kTileWords][i % kTileWords] = 0;
  sync_block();

  for (int i = thread(); i < slots; i += threads()) {
    const int token = i / s.top_k;
    const auto enter = [&](int bucket) {
      if (here(bucket)) atomic_or(&tile.bits[bucket - low][token / 32], 1u << token % 32);
    };
    enter(tile.expert[i]);
    enter(tile.rank_bucket[i]);
    enter(tile.link_bucket[i]);
  }
  sync_block();

  const auto tokens_before = [&](int bucket, int token) {
    int count = 0;
    for (int word = 0; word < kTileWords; ++word) {
      const int bits = token - 32 * word;
      count += count_bits(tile.bits[bucket - low][word] & (bits >= 32 ? ~0u : bits > 0 ? (1u << bits) - 1 : 0));
    }
    return count;
  };
  const int64_t first_slot = int64_t{index} * s.tile_tokens * s.top_k;
  for (int i = thread(); i < slots; i += threads()) {
    const int token = i / s.top_k;
    Slot& slot = s.slots[first_slot + i];
    if (here(tile.rank_bucket[i])) {
      (s.layout == Layout::kToken ? slot.row : slot.bundle) = tokens_before(tile.rank_bucket[i], token);
    }
    if (s.layout != Layout::kToken && here(tile.expert[i]) && slot.row != kNone) {
      slot.row = tokens_before(tile.expert[i], token);
    }
    if (here(tile.link_bucket[i])) s.record_places[first_slot + i] = tokens_before(tile.link_bucket[i], token);
  }
  for (uint32_t i = thread(); i < buckets; i += threads()) {
    tile_bases(s, index)[low + i] = tokens_before(low + i, kMaxTileTokens);
  }
  sync_block();
}

// Block: turns each tile's counts into those of the tiles before it. The row after the last tile gets the totals.
EP_FN void scan_tiles(const Step& s, int tiles) {
  constexpr int kAtOnce = 8;
  for (int bucket = thread(); bucket < link_bucket(s, s.out_count); bucket += threads()) {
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
  sync_block();
}

EP_FN void route(const Step& s) {
  EP_SHARED Tile tile;
  EP_SHARED Report bad_id;
  if (has_failed(s)) return;
  const int tiles = divide_up(s.tokens, s.tile_tokens);
  for (int index = block(); index < tiles; index += blocks()) {
    const int first_token = index * s.tile_tokens;
    const int slots = lesser(s.tile_tokens, s.tokens - first_token) * s.top_k;
    load_tile(s, tile, first_token, slots);
    for (int i = thread(); i < slots; i += threads()) classify_slot(s, tile, first_token, i);
    for (int low = 0; low < link_bucket(s, s.out_count); low += kBucketsAtOnce)
      number_slots(s, tile, index, slots, low);
  }
  if (!is_last_block(s)) return;

  const uint32_t bad = load_relaxed(&s.state->first_bad_slot);
  scan_tiles(s, tiles);
  if (thread() == 0) {
    s.state->batch_call = s.state->call + 1;
    if (bad != 0) {
      const int token = ~bad / s.top_k;
      const int k = ~bad % s.top_k;
      describe(&bad_id, Cause::kBadId, s.rank, token, k, id_of(s, token, k));
      s.state->first_bad_slot = 0;
    }
  }
  if (bad != 0) sync_block();
  const Report* refusal = s.refusal.cause != Cause::kNone ? &s.refusal : bad != 0 ? &bad_id : nullptr;
  announce(s, dispatch_call(s), refusal, tile_bases(s, tiles), announced_buckets(s));
}

}  // namespace ep::EP_TARGET
