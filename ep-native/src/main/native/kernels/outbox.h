// The kernels' end of the outbox. io.ep4j.spi.Outbox is the other.
#pragma once

#include "wait.h"

namespace ep::EP_TARGET {

constexpr int64_t kNoSignal = -1;

// Block: waits until the network has finished with the first `count` puts.
EP_FN bool await_retired(const KernelArgs& s, CallKind call, uint64_t count) {
  bool lost = false;
  if (thread() == 0 && s.state->puts_retired < count) {
    Patience patience{call};
    // The acquire pairs with the release in Outbox.retire().
    lost = !await_word(s, patience, at<uint64_t>(s.outbox, 0), WaitKind::kOutbox, s.rank, s.state->puts_retired,
                       [&](uint64_t retired) { return retired >= count; });
  }
  return !block_any(lost);
}

// `put` has offsets within the lane's part of the staging.
EP_FN void post_put(const KernelArgs& s, uint64_t number, const Put& put) {
  Put& entry = *at<Put>(s.outbox, kRingOffset + static_cast<int64_t>(number % s.outbox_entries) * kPutBytes);
  entry.peer = put.peer;
  entry.source = s.staging_offset + put.source;
  entry.destination = s.staging_offset + put.destination;
  entry.bytes = put.bytes;
  entry.signal_offset = put.signal_offset == kNoSignal ? kNoSignal : s.staging_offset + put.signal_offset;
  entry.signal_value = put.signal_value;
  entry.fenced = put.fenced;
  entry.row_bytes = put.row_bytes;
  // Release, system scope: publishes the entry and the staged bytes. Pairs with the acquire in Outbox.isReady().
  store_release(reinterpret_cast<uint64_t*>(&entry.stamp), number + 1);
}

// Block: posts make(0) to make(count - 1), waiting for room as needed. A barrier must follow the staged writes.
template <class Make>
EP_FN void post_puts(const KernelArgs& s, CallKind call, int count, Make make) {
  if (count == 0) return;
  const uint64_t first = s.state->puts_posted;
  const uint64_t entries = s.outbox_entries;
  for (int done = 0; done < count;) {
    const int end = lesser(count, done + s.outbox_entries);
    if (!await_retired(s, call, first + end > entries ? first + end - entries : 0)) return;
    for (int i = done + thread(); i < end; i += threads()) post_put(s, first + i, make(i));
    done = end;
  }
  if (thread() == 0) s.state->puts_posted = first + count;
}

}  // namespace ep::EP_TARGET
