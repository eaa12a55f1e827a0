// The signals of dispatch and combine, and the verdict that every rank draws from a call's announcements.
//
// Every signal of a call is sent and awaited whatever the verdict; a refused call only leaves out the rows.
#pragma once

#include "outbox.h"

namespace ep::EP_TARGET {

// A signal is: 36 bits of call number, 4 of kind, 1 set by a rank that refuses the call, and 23 of value.
constexpr int kCallShift = 28;
constexpr int kKindShift = 24;
constexpr uint64_t kRefusedBit = uint64_t{1} << 23;

EP_FN uint64_t signal_word(uint64_t call, CallKind kind, uint64_t value) {
  return call << kCallShift | static_cast<uint64_t>(kind) << kKindShift | value;
}
EP_FN CallKind kind_of(uint64_t word) { return static_cast<CallKind>(word >> kKindShift & 15); }
EP_FN int32_t value_of(uint64_t word) { return static_cast<int32_t>(word & (kRefusedBit - 1)); }

EP_FN CallKind dispatch_call(const KernelArgs& s) {
  return s.low_latency ? CallKind::kLowLatencyDispatch : CallKind::kThroughputDispatch;
}
EP_FN CallKind combine_call(const KernelArgs& s) {
  return s.low_latency ? CallKind::kLowLatencyCombine : CallKind::kThroughputCombine;
}

// Signals a rank of this island, after every write that this thread has made or, through a barrier, seen.
EP_FN void signal_peer(const KernelArgs& s, int peer, uint64_t call, int signal, uint64_t word) {
  // Release, system scope: pairs with the acquire in await_word().
  store_release(at<uint64_t>(s.peers[peer].window, signal_at(s, call, signal, s.rank)), word);
}

// Block: signals every rank of this island.
EP_FN void signal_island(const KernelArgs& s, uint64_t call, int signal, uint64_t word) {
  for (int i = thread(); i < s.island_ranks; i += threads()) signal_peer(s, s.rank_order[i], call, signal, word);
}

// A put with one of this rank's signals.
EP_FN Put signalled_put(const KernelArgs& s, int64_t peer, uint64_t call, int signal, uint64_t word) {
  Put put{};
  put.peer = peer;
  put.signal_offset = signal_at(s, call, signal, s.rank);
  put.signal_value = static_cast<int64_t>(word);
  return put;
}

EP_FN bool await_signal(const KernelArgs& s, Patience& patience, uint64_t call, int signal, int source,
                        uint64_t& word) {
  const uint64_t* address = at<uint64_t>(arrivals_from(s, source), signal_at(s, call, signal, source));
  const uint64_t wanted = call << kCallShift >> kCallShift;
  const bool announcement = signal == kAnnounceSignal || patience.call == CallKind::kCollective;
  return await_word(s, patience, address, announcement ? WaitKind::kAnnouncement : WaitKind::kRows, source, word,
                    [&](uint64_t seen) { return seen >> kCallShift == wanted; });
}

// Block: copies a report.
EP_FN void copy_report(ErrorReport* to, const ErrorReport* from) {
  for (int i = thread(); i < kReportBytes / 8; i += threads()) {
    reinterpret_cast<uint64_t*>(to)[i] = reinterpret_cast<const uint64_t*>(from)[i];
  }
}

// Block: opens this lane's next call by telling every rank its kind, with `refusal` if this rank has one, and `counts`.
// amend(put) may change what the put to a rank of another island carries.
template <class Amend>
EP_FN void announce(const KernelArgs& s, uint64_t call, CallKind kind, const ErrorReport* refusal,
                    const int32_t* counts, int count, Amend amend) {
  const int64_t mail = mail_at(s, call, s.rank);
  const int outsiders = s.ranks - s.island_ranks;
  // One copy for each rank of the island, and one in the staging for all others.
  const int copies = s.island_ranks + (outsiders > 0);
  const auto mail_of = [&](int copy) {
    return (copy < s.island_ranks ? s.peers[s.rank_order[copy]].window : s.staging) + mail;
  };
  for (int copy = warp(); copy < copies && count > 0; copy += warps()) {
    int32_t* to = at<int32_t>(mail_of(copy), kReportBytes);
    for (int i = lane(); i < count; i += kWarpSize) to[i] = counts[i];
  }
  for (int copy = 0; copy < copies && refusal; ++copy) copy_report(at<ErrorReport>(mail_of(copy), 0), refusal);
  if (thread() == 0) s.state->call = call;
  sync_block();
  const uint64_t word = signal_word(call, kind, refusal ? kRefusedBit : s.signature);
  signal_island(s, call, kAnnounceSignal, word);
  post_puts(s, kind, outsiders, [&](int i) {
    Put put = signalled_put(s, s.rank_order[s.island_ranks + i], call, kAnnounceSignal, word);
    put.source = put.destination = mail + (refusal ? 0 : kReportBytes);
    put.bytes = (refusal ? kReportBytes : 0) + count * 4;
    amend(put);
    return put;
  });
}

// What a call's announcements add up to. It is the same on every rank.
struct Verdict {
  bool failed;   // The group has ended.
  int refuser;   // The lowest rank that refused, or `ranks`.
  int deviator;  // The lowest whose options differ from rank 0's, or `ranks`.
};

EP_FN bool is_refused(const KernelArgs& s, const Verdict& verdict) {
  return lesser(verdict.refuser, verdict.deviator) < s.ranks;
}

// Block: waits for every rank to announce the current call.
EP_FN Verdict await_verdict(const KernelArgs& s, uint64_t call, CallKind kind, int signal = kAnnounceSignal) {
  Patience patience{kind};
  bool lost = false;
  bool odd = false;
  for (int source = thread(); source < s.ranks; source += threads()) {
    uint64_t word;
    if (!await_signal(s, patience, call, signal, source, word)) {
      lost = true;
    } else if (kind_of(word) != kind) {
      fail(s, ErrorCode::kCallsDiffer, source, static_cast<int>(kind_of(word)), static_cast<int>(kind), call);
      lost = true;
    } else {
      odd |= (word & kRefusedBit) != 0 || value_of(word) != static_cast<int32_t>(s.signature);
    }
  }
  Verdict verdict{false, s.ranks, s.ranks};
  if (!block_any(lost || odd)) return verdict;
  verdict.failed = block_any(lost);
  uint64_t first = 0;
  for (int source = 0; source < s.ranks && !verdict.failed; ++source) {
    const uint64_t word = load_acquire(at<uint64_t>(arrivals_from(s, source), signal_at(s, call, signal, source)));
    if (source == 0) first = word;
    if (word & kRefusedBit) verdict.refuser = lesser(verdict.refuser, source);
    if (word != first) verdict.deviator = lesser(verdict.deviator, source);
  }
  return verdict;
}

// The next report in the host's ring.
EP_FN ErrorReport* next_refusal(const KernelArgs& s) { return &s.status->rejected[s.state->refusals % kRejectionRing]; }

EP_FN void describe(ErrorReport* report, ErrorCode cause, int rank, int64_t first, int64_t second, int64_t third) {
  report->code = cause;
  report->rank = rank;
  report->first = first;
  report->second = second;
  report->third = third;
}

// Block: hands next_refusal() to the host, once it is written.
EP_FN void publish_refusal(const KernelArgs& s, uint64_t call) {
  sync_block();
  if (thread() == 0) {
    next_refusal(s)->call_number = static_cast<int64_t>(call);
    // Release, system scope: pairs with the acquire in Mailbox.read().
    store_release(&s.status->rejections, ++s.state->refusals);
  }
  sync_block();
}

// Block: tells the host why a call was refused.
EP_FN void report_verdict(const KernelArgs& s, uint64_t call, CallKind kind, const Verdict& verdict) {
  if (verdict.refuser < s.ranks) {
    copy_report(next_refusal(s), at<ErrorReport>(arrivals_from(s, verdict.refuser), mail_at(s, call, verdict.refuser)));
  } else if (thread() == 0) {
    const auto signature_of = [&](int rank) {
      return value_of(load_acquire(at<uint64_t>(arrivals_from(s, rank), signal_at(s, call, kAnnounceSignal, rank))));
    };
    describe(next_refusal(s), ErrorCode::kOptionsDiffer, verdict.deviator, signature_of(verdict.deviator),
             signature_of(0), static_cast<int>(kind));
  }
  publish_refusal(s, call);
}

// Tells the host that this call will wait no more. Relaxed: a refusal was released before. After a failure, which
// another block may still be writing, the host waits for that report instead.
EP_FN void report_finished(const KernelArgs& s, int reporting_block = 0) {
  if (s.host_sequence != 0 && block() == reporting_block && thread() == 0 && load_relaxed(&s.state->failed) == 0) {
    store_relaxed(&s.status->finished_sequence, s.host_sequence);
  }
}

}  // namespace ep::EP_TARGET
