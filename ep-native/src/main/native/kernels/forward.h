// FORWARD: waits for a chunk of records from each in link, and stores them in their final rows.
#pragma once

#include "settle.h"

namespace ep::EP_TARGET {

// Block: waits for the chunk on every in link, and adds up its counts. Each block writes the same values.
EP_FN bool await_records(const KernelArgs& s, uint64_t call) {
  Patience patience{dispatch_call(s)};
  const int most = lesser(s.chunk_tokens, s.max_tokens - s.chunk * s.chunk_tokens);
  bool lost = false;
  int64_t before = 0;
  for (int low = 0; low < s.in_link_count && warp() == 0; low += kWarpSize) {
    const int link = low + lane();
    uint64_t word = 0;
    if (link < s.in_link_count) {
      const int source = static_cast<int>(s.in_links[link].peer);
      if (!await_signal(s, patience, call, chunk_signal(s.chunk), source, word)) {
        lost = true;
      } else if (value_of(word) > most) {
        fail(s, ErrorCode::kCorrupt, source, 0, 0);
        lost = true;
      }
    }
    // A block that has lost a link writes nothing: another may have been more patient, and be reading.
    lost = warp_vote(lost) != 0;
    const int64_t end = before + warp_running_sum(value_of(word));
    if (link < s.in_link_count && !lost) record_ends(s)[link] = static_cast<int32_t>(end);
    before = warp_last(end);
  }
  return !block_any(lost);
}

// Finds one of the chunk's records by its number over all in links. They lie `pitch` apart.
EP_FN Row locate_record(const KernelArgs& s, uint64_t batch_call, int number, int64_t pitch) {
  int link = 0;
  for (int high = s.in_link_count - 1; link < high;) {
    const int middle = (link + high) / 2;
    if (record_ends(s)[middle] > number) {
      high = middle;
    } else {
      link = middle + 1;
    }
  }
  const int index = number - records_below(s, link);
  const bool remote = link < s.in_network_links;
  char* area = (remote ? s.staging : s.window) + s.in_links[link].local_at + chunk_at(s, batch_call, remote);
  return {area + index * pitch, index, link};
}

EP_FN int source_of(const KernelArgs& s, const Row& record) { return static_cast<int>(s.in_links[record.link].peer); }

struct Forward : Job<Target> {
  uint64_t call;

  EP_MEMBER Row locate(int number) const { return locate_record(s, call, number, s.record_bytes); }

  EP_MEMBER Target entry(const Row& record, int k, Placed& placed) const {
    const Choice slot = record_slots(record.at)[k];
    // Combine's rows will overwrite the record.
    if (record.link < s.in_network_links) kept_slots(s, record.link, record.index)[k] = slot;
    placed = place_slot(s, source_of(s, record), forwarding_reach(s), slot);
    return final_target(s, forwarding_reach(s), placed, k);
  }

  EP_MEMBER void annotate(const Row& record, int k, const Placed* places, const Target* list, int count) const {
    store_routing(s, source_of(s, record), *at<int32_t>(record.at, 0), k, places, {list, count});
  }

  EP_MEMBER void move(const Row& record, const Target* list, int count, Span span) const {
    copy_token(s, stored_origin(s, record_target(s, record.at)), {list, count}, span);
  }
};

EP_FN void forward(const KernelArgs& s, uint64_t call, char* memory) {
  const bool refused = s.state->batch_refused;
  const bool failed = has_failed(s);
  if (s.low_latency) fill_gaps(s);
  if (failed || !await_records(s, call)) return;
  if (s.low_latency) report_finished(s);

  move_rows(s, memory, refused ? 0 : records_below(s, s.in_link_count), copy_units(row_type(s)), Forward{{s}, call});
  if (s.last_launch && is_last_block(s)) signal_island(s, call, kRowsSignal, signal_word(call, dispatch_call(s), 0));
}

}  // namespace ep::EP_TARGET
