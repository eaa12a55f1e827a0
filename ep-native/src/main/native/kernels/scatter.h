// SCATTER: reads each of a chunk's tokens once, and stores it in its final rows, in records, or in both.
#pragma once

#include "deliver.h"

namespace ep::EP_TARGET {

// Where an out link's records for the current chunk are written: in this rank's staging, or in the peer's inbox.
EP_FN char* out_records(const Step& s, uint64_t batch_call, int link) {
  const Link& out = s.out_links[link];
  const bool remote = link < s.out_remote;
  return (remote ? s.staging + out.local_at : s.peers[out.peer].window + out.remote_at) +
         chunk_at(s, batch_call, remote);
}

// Warp: adds a token's records to its targets, and with the row's first span writes their routing.
EP_FN void add_records(const Step& s, char* memory, uint64_t batch_call, int token, Span span, Targets& targets) {
  Target* list = warp_list<Target>(s, memory);
  for (int low = 0; low < s.top_k; low += kWarpSize) {
    const RecordPlace place = low + lane() < s.top_k ? own_record(s, token, low + lane()) : RecordPlace{kNone, 0};
    Target target{};
    if (place.link != kNone)
      target = record_target(s, out_records(s, batch_call, place.link) + place.index * s.record_bytes);
    append(list, targets.count, place.link != kNone, target);
  }
  sync_warp();
  for (int k = lane(); k < s.top_k && span.begin == 0; k += kWarpSize) {
    const Slot slot = own_slot(s, token, k);
    for (int i = targets.finals; i < targets.count; ++i) {
      char* record = list[i].row - s.record_row_at;
      record_slots(record)[k] = slot;
      if (k == 0) *at<int32_t>(record, 0) = token;
    }
  }
}

// Block: tells each out link how many records the chunk has, and hands those for other islands to the network.
EP_FN void send_records(const Step& s, uint64_t call, const Chunk& chunk) {
  const auto records = [&](int link) {
    return chunk.tokens == 0
               ? 0
               : records_before(s, link, chunk.first + chunk.tokens) - records_before(s, link, chunk.first);
  };
  for (int link = s.out_remote + thread(); link < s.out_count; link += threads()) {
    signal_peer(s, static_cast<int>(s.out_links[link].peer), call, chunk_signal(s.chunk),
                signal_word(call, dispatch_call(s), records(link)));
  }
  post_puts(s, dispatch_call(s), s.out_remote, [&](int link) {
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

EP_FN void scatter(const Step& s, char* memory) {
  const uint64_t call = s.state->call;
  // In low latency the verdict comes later, so the records go regardless.
  const bool refused = !s.low_latency && s.state->batch_refused;
  if (has_failed(s)) return;
  const Chunk chunk = refused ? Chunk{0, 0} : own_chunk(s);
  const Reach reach = s.low_latency ? Reach::kNobody : Reach::kIsland;

  Pieces(s, chunk.tokens).each(chunk.tokens, [&](int index, Span span) {
    const int token = chunk.first + index;
    const char* row = s.input + token * s.input_pitch;
    Targets targets =
        final_targets(s, memory, s.rank, token, reach, span, [&](int k) { return own_slot(s, token, k); });
    if (s.out_count > 0) add_records(s, memory, call, token, span, targets);
    if (s.scale_words > 0 && s.input_type != DataType::kFp8E4m3) {
      if (targets.count > 0) cast_row(s.input_type, row, targets, s.scale_format, span);
    } else {
      const char* scales = s.input_scales + token * s.input_scale_row_pitch;
      copy_token(s, {row, s.input_type, scales, s.input_scale_word_pitch, s.input_scales_packed}, targets, span);
    }
  });

  if (!is_last_block(s)) return;
  send_records(s, call, chunk);
  if (s.last) signal_island(s, call, kRowsSignal, signal_word(call, dispatch_call(s), 0));
}

}  // namespace ep::EP_TARGET
