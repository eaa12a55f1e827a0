// What the steps that move rows share: sharing rows out between warps, and finding a token's rows from its slots.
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

// The memory that a warp needs for each slot of a token. A slot gives at most one target or term.
constexpr int kWarpBytesPerSlot = sizeof(Placed) + sizeof(Target);
static_assert(sizeof(Term) <= sizeof(Target));

template <class T>
EP_FN T* warp_list(const Step& s, char* memory) {
  return at<T>(memory, warp() * s.top_k * kWarpBytesPerSlot);
}

EP_FN Placed* warp_places(const Step& s, char* memory) {
  return reinterpret_cast<Placed*>(warp_list<Target>(s, memory) + s.top_k);
}

// Warp: appends to a list the value of each lane that has one, in lane order.
template <class T>
EP_FN void append(T* list, int& count, bool present, const T& value) {
  const uint32_t lanes = warp_vote(present);
  if (present) list[count + count_bits(lanes & ((1u << lane()) - 1))] = value;
  count += count_bits(lanes);
}

// Cuts rows into pieces, so that a small batch still occupies every warp, and deals the pieces out over the grid.
class Pieces {
 public:
  // Warp. Each lane rates one way to cut: the rounds that it takes, times a piece's units and fixed cost.
  EP_MEMBER Pieces(const Step& s, int rows) : hidden_(s.hidden), stride_(blocks() * warps()) {
    constexpr int kFixedCost = 2;
    const int units = divide_up(s.hidden, kUnit);
    const int units_each = divide_up(units, lane() + 1);
    const int rounds = divide_up(lesser(rows, 64 * stride_) * divide_up(units, units_each), stride_);
    const int best =
        warp_min(static_cast<uint32_t>(lesser(rounds * (units_each + kFixedCost), 1 << 26)) * 32 + lane()) % 32;
    channels_ = divide_up(units, best + 1) * kUnit;
    per_row_ = divide_up(s.hidden, channels_);
    // Neighbouring pieces go to different blocks, which evens out the SMs' loads.
    next_ = warp() * blocks() + block();
  }

  // Warp: calls visit(row, span) for this warp's pieces of the next `rows` rows.
  template <class Visit>
  EP_MEMBER void each(int rows, Visit visit) {
    // Where rows are cut at all there are few of them, so this fits.
    const uint32_t pieces = static_cast<uint32_t>(rows) * per_row_;
    for (; next_ < pieces; next_ += stride_) {
      const int begin = next_ % per_row_ * channels_;
      visit(static_cast<int>(next_ / per_row_), Span{begin, lesser(begin + channels_, hidden_)});
      sync_warp();
    }
    next_ -= pieces;
  }

 private:
  int hidden_;
  int stride_;
  int channels_;
  uint32_t per_row_;
  uint32_t next_;
};

// The tokens of this rank in the current chunk.
struct Chunk {
  int first;
  int tokens;
};

EP_FN Chunk own_chunk(const Step& s) {
  const int first = s.chunk * s.chunk_tokens;
  return {first, greater(0, lesser(s.chunk_tokens, s.tokens - first))};
}

// How many of this rank's records for a link come from tokens before this one, which starts a tile or ends the batch.
EP_FN int records_before(const Step& s, int link, int token) {
  return tile_bases(s, tiles_for(s, lesser(token, s.tokens)))[link_bucket(s, link)];
}

// One of this rank's slots, with its places counted over the whole batch, as records carry it.
EP_FN Slot own_slot(const Step& s, int token, int k) {
  Slot slot = s.slots[int64_t{token} * s.top_k + k];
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

EP_FN RecordPlace own_record(const Step& s, int token, int k) {
  if (s.out_count == 0) return {kNone, 0};
  const int64_t i = int64_t{token} * s.top_k + k;
  const int place = s.record_places[i];
  const int expert = s.slots[i].expert;
  if (place == kNone) return {kNone, 0};
  const int link = s.peers[owner_of(s, expert)].link;
  const int first = s.chunk * s.chunk_tokens;
  if (token - first < tile_tokens(s)) return {link, place};
  return {link, place + records_before(s, link, token & -tile_tokens(s)) - records_before(s, link, first)};
}

// Which ranks' rows a step handles.
enum class Reach { kNobody, kSelf, kIsland };

// The reach of a step that works on records.
EP_FN Reach forwarding_reach(const Step& s) { return s.low_latency ? Reach::kSelf : Reach::kIsland; }

// Finds a slot's row at its owner. The slot may have come over the network, so nothing in it is trusted.
EP_FN Placed place_slot(const Step& s, int source, Reach reach, const Slot& slot) {
  Placed placed{nullptr, slot.expert, kNone, kFollower, slot.weight};
  if (slot.row == kNone || reach == Reach::kNobody) return placed;
  if (static_cast<uint32_t>(slot.expert) >= static_cast<uint32_t>(s.experts)) {
    fail(s, Cause::kCorrupt, source, 0, 0);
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
  if (slot.row < 0 || row >= s.padded_capacity || bundle >= s.max_bundles) {
    fail(s, Cause::kCorrupt, source, 0, 0);
    return placed;
  }
  return {window, slot.expert, static_cast<int32_t>(row), static_cast<int32_t>(bundle), slot.weight};
}

// Whether this is the row that stands for its token on its rank.
EP_FN bool leads(const Placed& placed) { return placed.window != nullptr && placed.bundle != kFollower; }

}  // namespace ep::EP_TARGET
