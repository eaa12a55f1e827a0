// FORWARD: waits for a chunk of records from each in link, and stores them in their final rows.
#pragma once

#include "settle.h"

namespace ep::EP_TARGET {

// Block: waits for the chunk on every in link, and notes its counts. Each block writes the same values.
EP_FN bool await_records(const Step& s, uint64_t call) {
  Patience patience{dispatch_call(s)};
  const int most = lesser(s.chunk_tokens, s.max_tokens - s.chunk * s.chunk_tokens);
  bool lost = false;
  for (int link = thread(); link < s.in_count; link += threads()) {
    const int source = static_cast<int>(s.in_links[link].peer);
    uint64_t word;
    if (!await_signal(s, patience, call, chunk_signal(s.chunk), source, word)) {
      lost = true;
    } else if (value_of(word) > most) {
      fail(s, Cause::kCorrupt, source, 0, 0);
      lost = true;
    } else {
      record_counts(s)[link] = value_of(word);
    }
  }
  return !block_any(lost);
}

// Warp: calls visit(link, record, span) for this warp's pieces of the chunk's records on the first `links` in links.
template <class Visit>
EP_FN void each_record(const Step& s, int links, Visit visit) {
  int64_t records = 0;
  for (int link = lane(); link < links; link += kWarpSize) records += record_counts(s)[link];
  Pieces pieces(s, static_cast<int>(warp_last(warp_running_sum(records))));
  for (int link = 0; link < links; ++link) {
    pieces.each(record_counts(s)[link], [&](int record, Span span) { visit(link, record, span); });
  }
}

EP_FN char* in_records(const Step& s, uint64_t batch_call, int link) {
  const bool remote = link < s.in_remote;
  return (remote ? s.staging : s.window) + s.in_links[link].local_at + chunk_at(s, batch_call, remote);
}

EP_FN void forward(const Step& s, char* memory) {
  const uint64_t call = s.state->call;
  const bool refused = s.state->batch_refused;
  const bool failed = has_failed(s);
  if (s.low_latency) fill_gaps(s);
  if (failed || !await_records(s, call)) return;
  if (s.low_latency) report_finished(s);

  each_record(s, refused ? 0 : s.in_count, [&](int link, int index, Span span) {
    char* record = in_records(s, call, link) + index * s.record_bytes;
    const int source = static_cast<int>(s.in_links[link].peer);
    const Targets targets =
        final_targets(s, memory, source, *at<int32_t>(record, 0), forwarding_reach(s), span, [&](int k) {
          const Slot slot = record_slots(record)[k];
          // Combine's rows will overwrite the record.
          if (span.begin == 0 && link < s.in_remote) kept_slots(s, link, index)[k] = slot;
          return slot;
        });
    copy_token(s, stored_origin(s, record_target(s, record), 4), targets, span);
  });

  if (s.last && is_last_block(s)) signal_island(s, call, kRowsSignal, signal_word(call, dispatch_call(s), 0));
}

}  // namespace ep::EP_TARGET
