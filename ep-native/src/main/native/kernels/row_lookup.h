// Finds a token's final rows and records from its choices, by adding the offsets of ROUTE and COMPUTE_OFFSETS to the
// positions in the choices. Dispatch uses these addresses to store rows, and combine uses them to read the outputs.
#pragma once

#include "announcements.h"

namespace ep::EP_TARGET {

// The range of this rank's tokens in the current chunk.
struct Chunk {
  int first;
  int tokens;
};

EP_FN Chunk own_chunk(const KernelArgs& args) {
  const int first = args.chunk * args.chunk_tokens;
  return {first, max(0, min(args.chunk_tokens, args.tokens - first))};
}

// Returns how many of this rank's records for a link come from tokens before `token`. That token must be the first of a
// tile, or lie beyond the end of the batch.
EP_FN int records_before_token(const KernelArgs& args, int link, int token) {
  return tile_offsets(args, tile_count(args, min(token, args.tokens)))[link_bucket(args, link)];
}

// Returns one of this rank's choices. ROUTE stores positions within a tile; the result has positions within the whole
// batch, as records carry them.
EP_FN Choice own_choice(const KernelArgs& args, int token, int k) {
  Choice choice = args.choices[int64_t{token} * args.top_k + k];
  if (choice.row == kNone || token < tile_tokens(args)) return choice;
  const int32_t* offsets = tile_offsets(args, token >> args.tile_shift);
  const int32_t rank_offset = offsets[rank_bucket(args, owner_of(args, choice.slot))];
  choice.row += args.layout == Layout::kToken ? rank_offset : offsets[choice.slot];
  if (choice.row_list >= 0) choice.row_list += rank_offset;
  return choice;
}

// The position of the record that one of this rank's choices makes.
struct RecordPosition {
  int link;   // The out link, or kNone if the choice makes no record.
  int index;  // Within the link's part of the current chunk.
};

EP_FN RecordPosition own_record(const KernelArgs& args, int token, int k) {
  if (args.out_link_count == 0) return {kNone, 0};
  const int64_t i = int64_t{token} * args.top_k + k;
  const int in_tile = args.record_indexes[i];
  const int slot = args.choices[i].slot;
  if (in_tile == kNone) return {kNone, 0};
  const int link = args.peers[owner_of(args, slot)].out_link;
  const int chunk_start = args.chunk * args.chunk_tokens;
  if (token - chunk_start < tile_tokens(args)) return {link, in_tile};
  const int tile_start = token & -tile_tokens(args);
  return {link, in_tile + records_before_token(args, link, tile_start) - records_before_token(args, link, chunk_start)};
}

// Returns where an out link's records of the current chunk are written: in this rank's staging for a network link, and
// otherwise in the peer's inbox.
EP_FN char* out_records(const KernelArgs& args, uint64_t dispatch_call, int link) {
  const Link& out = args.out_links[link];
  const bool over_network = link < args.out_network_links;
  char* area = over_network ? args.staging + out.local_at : args.peers[out.peer].window + out.remote_at;
  return area + chunk_at(args, dispatch_call, over_network);
}

// The ranks whose final rows a phase writes, or whose outputs it reads.
enum class Scope { kNoRank, kOwnRank, kIsland };

// The scope in which a rank handles the records that it receives. In the low-latency protocol, every rank is its own
// gateway.
EP_FN Scope gateway_scope(const KernelArgs& args) { return args.low_latency ? Scope::kOwnRank : Scope::kIsland; }

// A choice whose positions are absolute indices in the window of the expert slot's owner.
struct ResolvedChoice {
  char* window;  // Null if the choice makes no row on a rank in scope.
  int32_t slot;
  int32_t row;
  int32_t row_list;
  float weight;
};

// Finds the row of a source's choice. The choice may have come over the network, so every field is range-checked.
EP_FN ResolvedChoice resolve(const KernelArgs& args, int source, Scope scope, const Choice& choice) {
  const ResolvedChoice no_row{nullptr, choice.slot, kNone, kSecondary, choice.weight};
  if (choice.row == kNone || scope == Scope::kNoRank) return no_row;
  if (!is_slot(args, choice.slot)) {
    fail(args, ErrorCode::kCorrupt, source);
    return no_row;
  }
  const int owner = owner_of(args, choice.slot);
  if (scope == Scope::kOwnRank && owner != args.rank) return no_row;
  // These loads come before the test of the window so that they overlap. If the owner is in another island, the offsets
  // are stale and are not used.
  char* window = args.peers[owner].window;
  const int32_t* offsets = source_offsets(args, source);
  const int64_t rank_offset = offsets[rank_bucket(args, owner)];
  const int64_t first_row =
      args.layout == Layout::kToken ? rank_offset : int64_t{args.expert_starts[choice.slot]} + offsets[choice.slot];
  if (window == nullptr) return no_row;
  const int64_t row = first_row + choice.row;
  const int64_t row_list = choice.row_list < 0 ? choice.row_list : rank_offset + choice.row_list;
  if (choice.row < 0 || row >= args.padded_capacity || row_list >= args.max_row_lists) {
    fail(args, ErrorCode::kCorrupt, source);
    return no_row;
  }
  return {window, choice.slot, static_cast<int32_t>(row), static_cast<int32_t>(row_list), choice.weight};
}

// Returns whether a choice is its token's primary choice on a rank in scope.
EP_FN bool is_primary(const ResolvedChoice& choice) {
  return choice.window != nullptr && choice.row_list != kSecondary;
}

}  // namespace ep::EP_TARGET
