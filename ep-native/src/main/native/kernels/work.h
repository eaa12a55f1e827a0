// How a grid moves rows. A block takes a tile of them. Its threads, one to a slot, first list each row's targets or
// terms in the block's memory. Its warps then take short pieces of the rows as they come free, and do nothing but move
// bytes. So the grid works on few rows at a time, which DRAM rewards.
#pragma once

#include "token.h"

namespace ep::EP_TARGET {

// A block's share tapers off over so many rounds, if it has so many channels in all.
constexpr int kTaperRounds = 5;
constexpr int kTaperChannels = 1 << 19;

// A row that a step moves: its own end, and what the step needs to find the others.
struct Row {
  char* at;
  int32_t index;
  int32_t link;
};

// Cuts rows into rounds of one tile for each block. A GPU's SMs differ in speed by up to a quarter, so the last
// rounds are smaller, and a tile goes to the first block that is free.
class Tiles {
 public:
  EP_MEMBER Tiles(const KernelArgs& s, int rows) : rows_(rows) {
    const int room = lesser(kWorkRows, kWorkSlots / (s.top_k + 1));
    const int share = divide_up(rows, blocks());
    const int whole = divide_up(share, room);
    most_ = divide_up(share, greater(whole, 1));
    const bool tapers = blocks() > 1 && int64_t{share} * s.hidden >= kTaperChannels && 2 * share > room;
    // The last whole round is cut into a half, a quarter and so on.
    whole_ = whole - tapers;
    rounds_ = tapers ? whole_ + kTaperRounds : whole;
    tapered_ = share - whole_ * most_;
  }

  EP_MEMBER uint32_t count() const { return rounds_ * blocks(); }

  EP_MEMBER int first_row(uint32_t tile) const {
    const int round = tile / blocks();
    return lesser(rows_, rows_before(round) * blocks() +
                             static_cast<int>(tile % blocks()) * (rows_before(round + 1) - rows_before(round)));
  }

 private:
  // How many rows a block has had before a round.
  EP_MEMBER int rows_before(int round) const {
    if (round <= whole_) return round * most_;
    return whole_ * most_ + tapered_ - (round >= rounds_ ? 0 : tapered_ >> (round - whole_));
  }

  int rows_;
  int most_;
  int whole_;
  int rounds_;
  int tapered_;
};

// A block's memory. One thread works out the numbers in it, which also spares the others' registers for the rows. A
// row's list has room for one entry more than it has slots, which spreads the lists over the banks.
template <class Entry>
struct Work {
  Tiles tiles;
  int32_t first_row;  // Of the tile, or kNone if none is left.
  int32_t row_count;
  uint32_t pieces_taken;
  uint32_t pieces;
  uint32_t pieces_per_row;
  int32_t piece_channels;
  Row rows[kWorkRows];
  int32_t counts[kWorkRows];
  alignas(16) Entry entries[kWorkSlots];
  Placed places[kWorkSlots];

  EP_MEMBER void take(uint32_t tile) {
    first_row = tile < tiles.count() ? tiles.first_row(tile) : kNone;
    row_count = tiles.first_row(tile + 1) - first_row;
  }
};
static_assert(kWorkSlots > kMaxTopK && sizeof(Term) <= sizeof(Target));

// Cuts a tile's rows into pieces of `most_units`, or fewer if the block's warps would not all get one.
template <class Entry>
EP_FN void cut_rows(const KernelArgs& s, Work<Entry>& work, int rows, int most_units) {
  const int units = divide_up(s.hidden, kUnit);
  const int units_each = lesser(greater(1, divide_up(rows * units, warps())), lesser(units, most_units));
  work.piece_channels = units_each * kUnit;
  work.pieces_per_row = divide_up(units, units_each);
  work.pieces = rows * work.pieces_per_row;
  work.pieces_taken = warps();
}

// Block: calls visit(r, k) for each slot of so many rows.
template <class Visit>
EP_FN void each_slot(const KernelArgs& s, int rows, Visit visit) {
  if (kWarpSize == 1) {
    for (int r = 0; r < rows; ++r) {
      for (int k = 0; k < s.top_k; ++k) visit(r, k);
    }
    return;
  }
  EP_ROLLED
  for (int i = thread(); i < rows * s.top_k; i += threads()) {
    const int r = quotient(i, s.top_k_reciprocal);
    visit(r, i - r * s.top_k);
  }
}

// Block: closes the gaps in each row's list.
template <class Entry>
EP_FN void close_gaps(Work<Entry>& work, int rows, int pitch) {
  for (int r = thread(); r < rows; r += threads()) {
    Entry* list = work.entries + r * pitch;
    int count = 0;
    for (int k = 0; k < pitch; ++k) {
      const Entry entry = list[k];
      list[count] = entry;
      count += entry.row != nullptr;
    }
    work.counts[r] = count;
  }
}

// Grid: moves `rows` rows, in pieces of at most `most_units`. The grid must meet between two calls. `job` has:
//   Row locate(index)
//   Entry entry(row, k, placed), for each slot k; one with a null row is left out. It may keep the slot's place.
//   Entry last_entry(row), which follows those of the slots
//   void annotate(row, k, places, list, count), for each slot, once the row's list is whole
//   void move(row, list, count, span), in a warp
template <class J>
EP_FN void move_rows(const KernelArgs& s, char* memory, int rows, int most_units, const J& job) {
  using Entry = typename J::Entry;
  Work<Entry>& work = *at<Work<Entry>>(memory, 0);
  const int pitch = s.top_k + 1;
  if (rows == 0) return;
  if (thread() == 0) {
    work.tiles = Tiles(s, rows);
    work.take(block());
  }
  for (sync_block(); work.first_row != kNone; sync_block()) {
    const int count = work.row_count;
    if (thread() == threads() - 1) cut_rows(s, work, count, most_units);
    each_slot(s, count, [&](int r, int k) {
      const Row row = job.locate(work.first_row + r);
      work.entries[r * pitch + k] = job.entry(row, k, work.places[r * pitch + k]);
      if (k != 0) return;
      work.rows[r] = row;
      work.entries[r * pitch + s.top_k] = job.last_entry(row);
    });
    sync_block();
    close_gaps(work, count, pitch);
    sync_block();
    each_slot(s, count, [&](int r, int k) {
      job.annotate(work.rows[r], k, work.places + r * pitch, work.entries + r * pitch, work.counts[r]);
    });

    uint32_t piece = warp();
    while (piece < work.pieces) {
      const uint32_t r = piece / work.pieces_per_row;
      const int begin = (piece - r * work.pieces_per_row) * work.piece_channels;
      job.move(work.rows[r], work.entries + r * pitch, work.counts[r],
               Span{begin, lesser(begin + work.piece_channels, s.hidden)});
      piece = warp_first(lane() == 0 ? take_next(&work.pieces_taken, ~0u) : 0);
    }
    const uint32_t tiles = work.tiles.count();
    if (tiles == static_cast<uint32_t>(blocks())) return;
    // The first warp to find no piece does this. Each tile takes one number, so the counter ends at 0 again.
    if (piece == work.pieces && lane() == 0) work.take(blocks() + take_next(&s.state->tiles_taken, tiles));
  }
}

// What most jobs have in common.
template <class T>
struct Job {
  using Entry = T;
  const KernelArgs& s;

  EP_MEMBER Entry last_entry(const Row&) const { return {}; }
  EP_MEMBER void annotate(const Row&, int, const Placed*, const Entry*, int) const {}
};

}  // namespace ep::EP_TARGET
