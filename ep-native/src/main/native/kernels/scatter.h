// SCATTER reads each token of a chunk once, casts it if asked, and stores it wherever it must go.
//
// Waits for: no peer. In the low-latency protocol, the blocks wait for this rank's own ROUTE.
// Reads:     the caller's tokens and this rank's choices; in the throughput protocol, also the source offsets.
// Writes:    in the throughput protocol, final rows and their routing in this island's windows, and records for the
//            other islands in the staging. In the low-latency protocol, a record for every rank that gets the token.
//            An owned round stores no final rows, and stores each token once in this rank's own window.
// Signals:   the chunk's number of records, on every out link. If no FORWARD follows, it also tells the island that
//            the rows are stored.
#pragma once

#include "microscaling.h"
#include "store_token.h"

namespace ep::EP_TARGET {

template <bool kOwned>
struct ScatterMover : RowMover<Target> {
  uint64_t call;
  int first_token;

  EP_FN Row locate(int index) const {
    const int token = first_token + index;
    return {const_cast<char*>(args.input) + token * args.input_pitch, token, kNone};
  }

  // A choice gives a final row, or a record, or neither.
  EP_FN Target list_entry(const Row& token, int k, ResolvedChoice& resolved) const {
    if (kOwned && args.only_holds) return {};
    const Scope scope = args.low_latency ? Scope::kNoRank : Scope::kIsland;
    const RecordPosition record = own_record(args, token.index, k);
    resolved = resolve(args, args.rank, scope, own_choice(args, token.index, k));
    if (record.link == kNone) return kOwned ? Target{} : final_target(args, scope, resolved, k);
    return record_target(args, out_records(args, call, record.link) + record.index * args.record_bytes);
  }

  // In an owned round, this rank holds each of its tokens in the window's row of the same index.
  EP_FN Target extra_entry(const Row& token) const {
    return kOwned && !args.already_held ? final_row(args, args.window, token.index) : Target{};
  }

  // Stores choice k beside the token's final rows, and in each of the token's records.
  EP_FN void store_metadata(const Row& token, int k, const ResolvedChoice* choices, const Target* list,
                            int count) const {
    if (kOwned && args.only_holds) return;
    if (!args.low_latency) store_routing<kOwned>(args, args.rank, token.index, k, choices, {list, count}, token.index);
    if (args.out_link_count == 0) return;
    const Choice choice = own_choice(args, token.index, k);
    EP_NO_UNROLL
    for (int t = 0; t < count; ++t) {
      if (!is_record(list[t])) continue;
      char* record = list[t].row - args.record_row_at;
      record_choices(record)[k] = choice;
      if (k == 0) record_token(record) = token.index;
    }
  }

  EP_FN void move(const Row& token, const Target* list, int count, Span span) const {
    if (count == 0) return;
    if (args.cast == Cast::kFp8) {
      cast_row(args.input_type, token.address, {list, count}, args.scale_format, span);
    } else if (EP_RARE(args.cast == Cast::kMxfp8)) {
      cast_mxfp8(args.input_type, token.address, {list, count}, span);
    } else if (EP_RARE(args.cast == Cast::kNvfp4)) {
      cast_nvfp4(args.input_type, token.address, {list, count}, args.global_scale ? *args.global_scale : 1.0f, span);
    } else {
      const char* scales = args.input_scales + token.index * args.input_scale_row_pitch;
      const SourceRow from{token.address, args.input_type, scales, args.input_scale_word_pitch,
                           args.input_scales_packed};
      copy_token(args, from, {list, count}, span);
    }
  }
};

// Block: tells each out link's peer how many records the chunk has. For network links, it also posts the records.
EP_FN void send_records(const KernelArgs& args, uint64_t call, const Chunk& chunk) {
  const auto records = [&](int link) {
    if (chunk.tokens == 0) return 0;
    return records_before_token(args, link, chunk.first + chunk.tokens) - records_before_token(args, link, chunk.first);
  };
  for (int link = args.out_network_links + thread_id(); link < args.out_link_count; link += num_threads()) {
    signal_peer(args, static_cast<int>(args.out_links[link].peer), call, chunk_signal(args.chunk),
                signal_word(call, args.kind, records(link)));
  }
  post_puts(args, args.kind, args.out_network_links, [&](int link) {
    const int64_t count = records(link);
    Put put = chunk_put(args, args.out_links[link], call, call, signal_word(call, args.kind, count));
    put.bytes = count * args.record_bytes;
    put.row_bytes = count * args.row_bytes;
    return put;
  });
}

// Block: prefetches the tokens that this block will scatter first. The links are idle while the counts travel, so these
// loads cost nothing.
EP_FN void prefetch_tokens(const KernelArgs& args) {
  // On all 132 SMs of an H100 this comes to 21 MiB, which its L2 can hold.
  constexpr int kBytesPerBlock = 160 << 10;
  const int tokens = own_chunk(args).tokens;
  const int bytes = args.hidden * size_of(args.input_type);
  const int token = WorkSchedule(args, tokens, RowMover<Target>::kExtraEntries).first_row(block_id()) + thread_id();
  if (token < tokens && (thread_id() + int64_t{1}) * bytes <= kBytesPerBlock)
    prefetch_row(args.input + token * args.input_pitch, bytes);
}

// Block: waits until all blocks have finished ROUTE, which this rank's own announcement shows. Returns false if the
// group fails first.
EP_FN bool await_own_routing(const KernelArgs& args, uint64_t call) {
  WaitState state{args.kind};
  uint64_t word;
  return !block_any(thread_id() == 0 && !await_signal(args, state, call, kAnnounceSignal, args.rank, word));
}

// Grid: runs SCATTER. `just_accepted` says that COMPUTE_OFFSETS accepted the dispatch in this launch, which saves
// reading the state.
template <bool kOwned>
EP_FN void scatter(const KernelArgs& args, uint64_t call, bool just_accepted, char* shared) {
  // In the low-latency protocol the dispatch is accepted or rejected only later, so the records are always sent.
  const bool rejected = !just_accepted && !args.low_latency && args.state->rejected;
  if (!just_accepted && has_failed(args)) return;
  if (args.low_latency && has_phase(args, Phase::kRoute) && !await_own_routing(args, call)) return;
  const bool only_holds = kOwned && args.only_holds;
  const Chunk chunk = rejected ? Chunk{0, 0} : only_holds ? Chunk{0, args.tokens} : own_chunk(args);
  move_rows(args, shared, chunk.tokens, copy_piece_units(args.input_type),
            ScatterMover<kOwned>{{args}, call, chunk.first});
  if (only_holds || !arrive_and_is_last(args)) return;
  send_records(args, call, chunk);
  if (args.last_launch) signal_island(args, call, kRowsStoredSignal, signal_word(call, args.kind, 0));
}

}  // namespace ep::EP_TARGET
