// SCATTER: reads each of a chunk's tokens once, and stores it in its final rows, in records, or in both.
#pragma once

#include "deliver.h"

namespace ep::EP_TARGET {

// Where an out link's records for the current chunk are written: in this rank's staging, or in the peer's inbox.
EP_FN char* out_records(const KernelArgs& s, uint64_t batch_call, int link) {
  const Link& out = s.out_links[link];
  const bool remote = link < s.out_network_links;
  return (remote ? s.staging + out.local_at : s.peers[out.peer].window + out.remote_at) +
         chunk_at(s, batch_call, remote);
}

struct Scatter : Job<Target> {
  uint64_t call;
  int first_token;

  EP_MEMBER Row locate(int index) const {
    const int token = first_token + index;
    return {const_cast<char*>(s.input) + token * s.input_pitch, token, kNone};
  }

  // A slot gives a final row, or a record, or neither.
  EP_MEMBER Target entry(const Row& row, int k, Placed& placed) const {
    const Reach reach = s.low_latency ? Reach::kNobody : Reach::kIsland;
    const RecordPlace record = own_record(s, row.index, k);
    placed = place_slot(s, s.rank, reach, own_slot(s, row.index, k));
    if (record.link == kNone) return final_target(s, reach, placed, k);
    Target target = record_target(s, out_records(s, call, record.link) + record.index * s.record_bytes);
    target.slot = static_cast<int16_t>(k);
    return target;
  }

  EP_MEMBER void annotate(const Row& row, int k, const Placed* places, const Target* list, int count) const {
    if (!s.low_latency) store_routing(s, s.rank, row.index, k, places, {list, count});
    if (s.out_link_count == 0) return;
    const Choice slot = own_slot(s, row.index, k);
    EP_ROLLED
    for (int t = 0; t < count; ++t) {
      if (list[t].reuse == Reuse::kLate) continue;
      char* record = list[t].row - s.record_row_at;
      record_slots(record)[k] = slot;
      if (k == 0) *at<int32_t>(record, 0) = row.index;
    }
  }

  EP_MEMBER void move(const Row& row, const Target* list, int count, Span span) const {
    if (s.scale_words > 0 && s.input_type != DataType::kFp8E4m3) {
      if (count > 0) cast_row(s.input_type, row.at, {list, count}, s.scale_format, span);
    } else {
      const char* scales = s.input_scales + row.index * s.input_scale_row_pitch;
      copy_token(s, {row.at, s.input_type, scales, s.input_scale_word_pitch, s.input_scales_packed}, {list, count},
                 span);
    }
  }
};

// Block: tells each out link how many records the chunk has, and hands those for other islands to the network.
EP_FN void send_records(const KernelArgs& s, uint64_t call, const Chunk& chunk) {
  const auto records = [&](int link) {
    return chunk.tokens == 0
               ? 0
               : records_before(s, link, chunk.first + chunk.tokens) - records_before(s, link, chunk.first);
  };
  for (int link = s.out_network_links + thread(); link < s.out_link_count; link += threads()) {
    signal_peer(s, static_cast<int>(s.out_links[link].peer), call, chunk_signal(s.chunk),
                signal_word(call, dispatch_call(s), records(link)));
  }
  post_puts(s, dispatch_call(s), s.out_network_links, [&](int link) {
    const Link& out = s.out_links[link];
    const int64_t count = records(link);
    Put put = signalled_put(s, out.peer, call, chunk_signal(s.chunk), signal_word(call, dispatch_call(s), count));
    put.source = out.local_at + chunk_at(s, call, true);
    put.destination = out.remote_at + chunk_at(s, call, true);
    put.bytes = count * s.record_bytes;
    put.row_bytes = count * s.row_bytes;
    return put;
  });
}

// Block: starts to fetch the tokens that it will scatter first, while the links are idle.
EP_FN void warm_tokens(const KernelArgs& s) {
  constexpr int kBytesEach = 160 << 10;
  const int tokens = own_chunk(s).tokens;
  const int bytes = s.hidden * size_of(s.input_type);
  const int token = Tiles(s, tokens).first_row(block()) + thread();
  if (token < tokens && (thread() + int64_t{1}) * bytes <= kBytesEach) warm_row(s.input + token * s.input_pitch, bytes);
}

// Block: waits for this rank's own announcement, which follows the last tile's routing.
EP_FN bool await_routing(const KernelArgs& s, uint64_t call) {
  Patience patience{dispatch_call(s)};
  uint64_t word;
  return !block_any(thread() == 0 && !await_signal(s, patience, call, kAnnounceSignal, s.rank, word));
}

// `accepted` says that PLACE has just accepted the batch, which saves asking the state.
EP_FN void scatter(const KernelArgs& s, uint64_t call, bool accepted, char* memory) {
  // In low latency the verdict comes later, so the records go regardless.
  const bool refused = !accepted && !s.low_latency && s.state->batch_refused;
  if (!accepted && has_failed(s)) return;
  if (s.low_latency && runs(s, Phase::kRoute) && !await_routing(s, call)) return;
  const Chunk chunk = refused ? Chunk{0, 0} : own_chunk(s);
  move_rows(s, memory, chunk.tokens, copy_units(s.input_type), Scatter{{s}, call, chunk.first});
  if (!is_last_block(s)) return;
  send_records(s, call, chunk);
  if (s.last_launch) signal_island(s, call, kRowsSignal, signal_word(call, dispatch_call(s), 0));
}

}  // namespace ep::EP_TARGET
