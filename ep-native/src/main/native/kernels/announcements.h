// Announcements, and the rejection of calls. Every call starts with an announcement from each rank to all ranks. The
// announcement's signal has the call's number, its kind and a signature of its options. The announcement's body has the
// rank's counts, or an error if the rank rejects the call. All ranks read the same announcements, so all ranks accept
// the call or all reject it.
//
// A rejected call ends at its announcements, because the ranks may not agree on what would follow. That keeps the group
// usable.
#pragma once

#include "signals.h"

namespace ep::EP_TARGET {

// Returns whether the host has rejected an argument of this call, and has put the reason in the kernel arguments.
EP_FN bool host_rejects(const KernelArgs& args) { return !kSpecialized && args.host_error.code != ErrorCode::kNone; }

EP_FN void set_error(ErrorReport* error, ErrorCode code, int rank, int64_t first, int64_t second, int64_t third) {
  error->code = code;
  error->rank = rank;
  error->first = first;
  error->second = second;
  error->third = third;
}

// Block: copies an error report.
EP_FN void copy_error(ErrorReport* to, const ErrorReport* from) {
  for (int i = thread_id(); i < kReportBytes / int{sizeof(uint64_t)}; i += num_threads()) {
    reinterpret_cast<uint64_t*>(to)[i] = reinterpret_cast<const uint64_t*>(from)[i];
  }
}

// What ranks compare, in the calls for which the signature has too few bits. In an announcement without an error, the
// header takes the end of the error report's room, just before the counts.
struct CallHeader {
  uint64_t shape_id;
  uint64_t dispatch_id;  // Of the handle that the call uses, or 0.
  int32_t tokens;        // In the count of an owned batch: the tokens of the rank, and the rows that it has room for.
  int32_t room;
};
constexpr int kCallHeaderAt = kReportBytes - sizeof(CallHeader);

EP_FN const CallHeader& header_of(const KernelArgs& args, uint64_t call, int source) {
  return *at<CallHeader>(args.window, announcement_at(args, call, source) + kCallHeaderAt);
}

EP_FN uint64_t announcement_word(const KernelArgs& args, uint64_t call, CallKind kind, const ErrorReport* error) {
  return signal_word(call, kind, error ? kRejectedBit : args.signature);
}

// Returns where the used part of an announcement's body starts.
EP_FN int first_announced_byte(const KernelArgs& args, bool has_error) {
  return has_error ? 0 : args.has_header ? kCallHeaderAt : kReportBytes;
}

// Block: writes the copies of this rank's announcement from number `first` on, and passes a barrier. Each rank of the
// island gets a copy in its window, and then each rank with mapped staging gets one there. A last copy, in this rank's
// own staging, is the source of all the puts.
EP_FN void write_announcement(const KernelArgs& args, uint64_t call, const ErrorReport* error, const int32_t* counts,
                              int count, int first = 0) {
  const int64_t offset = announcement_at(args, call, args.rank);
  const int reachable = args.island_ranks + args.mapped_ranks;
  const int copies = reachable + (args.announced_ranks > args.mapped_ranks);
  const auto body = [&](int copy) {
    if (copy < args.island_ranks) return args.peers[args.rank_order[copy]].window + offset;
    return (copy < reachable ? mapped_staging(args, args.rank_order[copy]) : args.staging) + offset;
  };
  for (int copy = first + warp_id(); copy < copies && count > 0; copy += num_warps()) {
    int32_t* to = at<int32_t>(body(copy), kReportBytes);
    for (int i = warp_thread(); i < count; i += kWarpSize) to[i] = counts[i];
  }
  if (EP_RARE(error != nullptr || args.has_header)) {
    for (int copy = first; copy < copies && error; ++copy) copy_error(at<ErrorReport>(body(copy), 0), error);
    for (int copy = first + thread_id(); copy < copies && !error; copy += num_threads()) {
      const uint64_t dispatch_id = args.reuses_routing ? args.routing->dispatch_id : 0;
      const CallHeader header{args.shape_id, dispatch_id, args.batch_tokens, args.out_capacity};
      *at<CallHeader>(body(copy), kCallHeaderAt) = header;
    }
  }
  sync_block();
}

// Block: posts the announcement to the ranks of other islands. amend(put) may change what a put carries.
template <class Amend>
EP_FN void post_announcements(const KernelArgs& args, uint64_t call, CallKind kind, const ErrorReport* error, int count,
                              Amend amend) {
  post_puts(args, kind, args.announced_ranks, [&](int i) {
    Put put = signal_put(args, args.rank_order[args.island_ranks + i], call, kAnnounceSignal,
                         announcement_word(args, call, kind, error));
    const int first_byte = first_announced_byte(args, error != nullptr);
    put.source = put.destination = announcement_at(args, call, args.rank) + first_byte;
    put.bytes = kReportBytes - first_byte + count * int{sizeof(int32_t)};
    amend(put);
    return put;
  });
}

// Block: makes `call` the current call, and announces it with `count` counts. `error` is null unless this rank rejects
// the call.
template <class Amend>
EP_FN void announce(const KernelArgs& args, uint64_t call, CallKind kind, const ErrorReport* error,
                    const int32_t* counts, int count, Amend amend) {
  if (thread_id() == 0) args.state->call = call;
  write_announcement(args, call, error, counts, count);
  signal_island(args, call, kAnnounceSignal, announcement_word(args, call, kind, error));
  post_announcements(args, call, kind, error, count, amend);
}

// What the announcements of a call say. Unless the group has failed, every rank gets the same result.
struct CallStatus {
  bool failed;          // The group has failed.
  int rejecting_rank;   // The lowest rank that rejected the call, or the number of ranks if none did.
  int mismatched_rank;  // The lowest rank whose options differ from rank 0's, or the number of ranks.
};

EP_FN bool is_rejected(const KernelArgs& args, const CallStatus& status) {
  return min(status.rejecting_rank, status.mismatched_rank) < args.ranks;
}

// What one thread has seen of the announcements.
enum class Announced { kAgreeing, kDisagreeing, kFailed };

// The two protocols' dispatches differ as two options do, so ranks that mix them only reject the call.
EP_FN bool is_borrowed_dispatch(CallKind kind) {
  return kind == CallKind::kThroughputDispatch || kind == CallKind::kLowLatencyDispatch;
}

// Waits for this thread's part of the ranks to announce the call. The last threads of the block do that. A rank that
// announces another kind of call fails the group.
EP_FN Announced poll_announcements(const KernelArgs& args, uint64_t call, CallKind kind, int signal) {
  WaitState state{kind};
  Announced result = Announced::kAgreeing;
  EP_NO_UNROLL
  for (int source = last_thread_first(); source < args.ranks; source += num_threads()) {
    uint64_t word;
    if (!await_signal(args, state, call, signal, source, word, args.window)) {
      result = Announced::kFailed;
    } else if (EP_RARE(word != signal_word(call, kind, args.signature))) {
      const bool differs =
          kind_of(word) != kind && !(is_borrowed_dispatch(kind) && is_borrowed_dispatch(kind_of(word)));
      if (differs)
        fail(args, ErrorCode::kCallsDiffer, source, static_cast<int>(kind_of(word)), static_cast<int>(kind), call);
      result = max(result, differs ? Announced::kFailed : Announced::kDisagreeing);
    }
  }
  return result;
}

// Block: finds the ranks to report, after poll_announcements() and a barrier. `failed` says that this thread's wait
// has failed. Every thread reads all the signals again.
EP_COLD CallStatus examine_announcements(const KernelArgs& args, uint64_t call, int signal, bool failed) {
  CallStatus status{block_any(failed), args.ranks, args.ranks};
  uint64_t rank_0_word = 0;
  EP_NO_UNROLL
  for (int source = 0; source < args.ranks && !status.failed; ++source) {
    const uint64_t word = load_acquire(received_signal(args, call, signal, source));
    if (source == 0) rank_0_word = word;
    if (word & kRejectedBit) status.rejecting_rank = min(status.rejecting_rank, source);
    if (word != rank_0_word) status.mismatched_rank = min(status.mismatched_rank, source);
  }
  return status;
}

// Block: waits for the island's announcements alone. A gateway that is late also delays the announcements that it
// relays, and the time must be added to that gateway's total, not to the totals of its sources.
EP_COLD void await_island_announcements(const KernelArgs& args, uint64_t call) {
  await_island(args, call, kAnnounceSignal);
}

// Block: waits for every rank to announce the call.
EP_FN CallStatus await_announcements(const KernelArgs& args, uint64_t call, CallKind kind,
                                     int signal = kAnnounceSignal) {
  if (!kOneIsland && EP_RARE(args.relays_to_island)) await_island_announcements(args, call);
  const Announced announced = poll_announcements(args, call, kind, signal);
  if (!EP_RARE(block_any(announced != Announced::kAgreeing))) return {false, args.ranks, args.ranks};
  return examine_announcements(args, call, signal, announced == Announced::kFailed);
}

// Returns the entry of the host's ring that the next rejection is written to.
EP_FN ErrorReport* next_rejection(const KernelArgs& args) {
  return &args.status->rejected[args.state->rejections % kRejectionRing];
}

// Block: hands next_rejection() to the host, after the block has written it.
EP_FN void publish_rejection(const KernelArgs& args, uint64_t call) {
  sync_block();
  if (thread_id() == 0) {
    next_rejection(args)->call_number = static_cast<int64_t>(call);
    // Release, system scope: publishes the report. Pairs with the acquire in KernelStatus.java.
    store_release(&args.status->rejections, ++args.state->rejections);
  }
  sync_block();
}

// Block: tells the host why the announcements rejected a call.
EP_COLD void report_rejection(const KernelArgs& args, uint64_t call, CallStatus status) {
  if (const int rank = status.rejecting_rank; rank < args.ranks) {
    copy_error(next_rejection(args), at<ErrorReport>(args.window, announcement_at(args, call, rank)));
  } else if (thread_id() == 0) {
    const uint64_t own = load_acquire(received_signal(args, call, kAnnounceSignal, status.mismatched_rank));
    const uint64_t first = load_acquire(received_signal(args, call, kAnnounceSignal, 0));
    set_error(next_rejection(args),
              kind_of(own) == kind_of(first) ? ErrorCode::kOptionsDiffer : ErrorCode::kProtocolsDiffer,
              status.mismatched_rank, value_of(own), value_of(first), static_cast<int>(kind_of(own)));
  }
  publish_rejection(args, call);
}

// Block: returns whether every rank's header names the same shape and handle as rank 0's. If not, and if `reports`, the
// block reports the lowest rank that differs. header_at(source) returns a header.
template <class HeaderAt>
EP_FN bool headers_agree(const KernelArgs& args, uint64_t call, bool reports, HeaderAt header_at) {
  const auto differs = [&](int source) {
    const CallHeader first = header_at(0), header = header_at(source);
    return header.shape_id != first.shape_id || header.dispatch_id != first.dispatch_id;
  };
  bool disagrees = false;
  for (int source = thread_id(); source < args.ranks; source += num_threads()) disagrees |= differs(source);
  if (!EP_RARE(block_any(disagrees))) return true;
  if (!reports) return false;
  if (thread_id() == 0) {
    int rank = 0;
    while (!differs(rank)) ++rank;
    const bool same_handle = header_at(rank).dispatch_id == header_at(0).dispatch_id;
    set_error(next_rejection(args), same_handle ? ErrorCode::kShapesDiffer : ErrorCode::kHandlesDiffer, rank, 0, 0, 0);
  }
  publish_rejection(args, call);
  return false;
}

// Block: if some rank has made a rejected throughput dispatch in the low-latency protocol, counts the call as such a
// dispatch too, and sends the empty tagged counts that those ranks wait for.
EP_COLD void answer_low_latency_ranks(const KernelArgs& args, uint64_t call) {
  const uint32_t sequence = args.state->low_latency_dispatches + 1;
  bool found = false;
  for (int source = thread_id(); source < args.ranks; source += num_threads())
    found |=
        kind_of(load_acquire(received_signal(args, call, kAnnounceSignal, source))) == CallKind::kLowLatencyDispatch;
  if (!block_any(found)) return;
  if (thread_id() == 0) args.state->low_latency_dispatches = sequence;
  EP_NO_UNROLL
  for (int i = thread_id(); i < args.island_ranks * args.tagged_words; i += num_threads()) {
    char* window = args.peers[args.rank_order[i / args.tagged_words]].window;
    store_tagged(at<uint32_t>(window, tagged_words_at(args, sequence, args.rank)) + i % args.tagged_words,
                 sequence << kTagShift);
  }
}

// Block: waits for every rank's announcement, and returns whether the call is accepted. Block 0 reports a rejection.
EP_FN bool accept_call(const KernelArgs& args, uint64_t call) {
  if (has_failed(args)) return false;
  const CallStatus status = await_announcements(args, call, args.kind);
  if (status.failed) return false;
  const auto header_at = [&](int source) { return header_of(args, call, source); };
  if (!EP_RARE(is_rejected(args, status)))
    return !EP_RARE(args.has_header) || headers_agree(args, call, block_id() == 0, header_at);
  if (block_id() != 0) return false;
  if (args.kind == CallKind::kThroughputDispatch) answer_low_latency_ranks(args, call);
  report_rejection(args, call, status);
  return false;
}

// Tells the host that this call has no waits left. After a failure it says nothing, because another block may still be
// writing the failure's report, and the host must wait for that report instead.
EP_FN void report_finished(const KernelArgs& args, int reporting_block = 0) {
  if (args.host_sequence == 0 || block_id() != reporting_block || thread_id() != 0) return;
  // Relaxed: any rejection of this call was released earlier.
  if (load_relaxed(&args.state->failed) == 0) store_relaxed(&args.status->finished_sequence, args.host_sequence);
}

}  // namespace ep::EP_TARGET
