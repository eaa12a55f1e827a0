// ep4j's channels inside a caller's own CUDA kernel. docs/kernels.md is the manual. This header needs C++17 and sm_80
// or later, and no library. It also compiles as plain C++, for the threads of a CPU rank.
//
// Open the group with the spec's kernel_channels, and pass the kernel the pointer from ep4j_get_channels:
//
//   ep4j::put<ep4j::Block>(channels, peer, peer_offset, local_offset, bytes) &&
//       ep4j::signal<ep4j::Block>(channels, peer) && ep4j::wait<ep4j::Block>(channels, peer)
//
// - The template argument is the scope: Thread, Warp or Block. All threads of the scope make the call together, with
//   the same arguments, and get the same result. The call is a barrier for the scope.
// - Any number of scopes and kernels may use the channels at once, with the same or different peers.
// - A call returns false only if the group has failed. Leave the kernel then, and ep4j_check will give the cause. A bad
//   peer or range fails the group and writes to no window. No call traps, and no wait outlasts the group's timeout by
//   more than a few seconds.
#ifndef EP4J_DEVICE_CUH
#define EP4J_DEVICE_CUH

#include <sched.h>
#include <time.h>

#include <cstdint>
#include <cstring>

// The functions have internal linkage, so that files built for different instruction sets do not share their code.
#ifdef __CUDACC__
#include <cuda/atomic>
#define EP4J_FUNCTION static inline __host__ __device__
#else
#include <atomic>
#define EP4J_FUNCTION static inline
#endif

// Nothing in this namespace is for callers.
namespace ep4j::detail {

// Changes only if a member below moves or changes its meaning. A library with another layout tells the caller so.
constexpr int64_t kLayout = 1;

// A SharedWord is also read or written by the host or by a peer. A RankWord is private to this rank's device.
#ifdef __CUDACC__
namespace order = ::cuda::std;
using SharedWord = ::cuda::atomic<uint64_t, ::cuda::thread_scope_system>;
using RankWord = ::cuda::atomic<uint64_t, ::cuda::thread_scope_device>;
#else
namespace order = ::std;
using SharedWord = ::std::atomic<uint64_t>;
using RankWord = SharedWord;
#endif

enum Cause : int64_t { kOtherLayout, kBadPeer, kBadRange, kOverlap, kTimeout, kAborted };
enum WaitMark : char { kNotWaiting = 0, kWaitingForSignal = 3, kWaitingForOutbox = 4 };

struct Range {
  int64_t peer_offset, local_offset, bytes;
};

// Why a call failed the group.
struct Report {
  Cause cause;
  int64_t layout, peer, peer_offset, local_offset, bytes;
};

// An entry of the outbox, which is the ring from which the network takes puts.
struct Put {
  SharedWord stamp;
  int64_t peer, source, destination, bytes, signal_offset, signal_value, fenced;
};

struct Peer {
  char* window;  // Null if the network reaches this peer.
  SharedWord* signals_at_peer;
  SharedWord* signals_from_peer;
  RankWord unsent_signals;
  uint64_t sent_signals;
  RankWord waits;
};

}  // namespace ep4j::detail

// One rank's channels, in the memory of its device. A kernel may read the first four members.
struct ep4j_channels {
  alignas(8) const int32_t rank;
  alignas(8) const int32_t ranks;
  char* const window;  // This rank's channel window, aligned to 256 bytes.
  const int64_t window_bytes;

  // These and the members above are the same in every layout.
  int64_t layout;
  ep4j::detail::RankWord failed;
  ep4j::detail::Report* report;
  ep4j::detail::SharedWord* reported;

  ep4j::detail::Peer* peers;
  ep4j::detail::RankWord abort_read_at;
  ep4j::detail::SharedWord *abort, *timeout_nanos, *waited_nanos;
  volatile char* wait_marks;
  ep4j::detail::RankWord puts_posted, puts_known_retired;
  ep4j::detail::SharedWord* puts_retired;
  char* outbox;
  uint64_t outbox_entries, entry_bytes;
  int64_t window_in_staging, signals_in_staging;
};

namespace ep4j {

// The scopes. Each has a thread's index, the number of threads, and a barrier that returns whether all passed true.
struct Thread {
  EP4J_FUNCTION int index() { return 0; }
  EP4J_FUNCTION int size() { return 1; }
  EP4J_FUNCTION bool all(bool value) {
    asm volatile("" ::: "memory");
    return value;
  }
};

#ifdef __CUDA_ARCH__
struct Block {
  EP4J_FUNCTION int index() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
  EP4J_FUNCTION int size() { return blockDim.x * blockDim.y * blockDim.z; }
  EP4J_FUNCTION bool all(bool value) { return __syncthreads_and(value); }
};

// The last warp of a block may have fewer than 32 threads.
struct Warp {
  EP4J_FUNCTION int index() { return Block::index() % 32; }
  EP4J_FUNCTION int size() { return min(32, Block::size() - Block::index() / 32 * 32); }
  EP4J_FUNCTION bool all(bool value) {
    const unsigned threads = ~0u >> (32 - size());
    __syncwarp(threads);
    return __all_sync(threads, value);
  }
};
#else
// On the CPU, a warp and a block have one thread.
struct Warp : Thread {};
struct Block : Thread {};
#endif

namespace detail {

constexpr auto kRelaxed = order::memory_order_relaxed;
constexpr auto kAcquire = order::memory_order_acquire;
constexpr auto kRelease = order::memory_order_release;
constexpr auto kAcquireRelease = order::memory_order_acq_rel;

// Host memory is far from a GPU, so the abort flag is read, and a long wait is reported, only this often.
constexpr uint64_t kHostIntervalNanos = 1'000'000;
constexpr uint64_t kLongWaitNanos = 4'000'000;

EP4J_FUNCTION uint64_t now_nanos() {
#ifdef __CUDA_ARCH__
  uint64_t nanos;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanos));
  return nanos;
#else
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<uint64_t>(now.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(now.tv_nsec);
#endif
}

// Pauses for a small part of the time waited so far, so that many waiting threads leave the bus and the cores free.
EP4J_FUNCTION void back_off(uint64_t waited) {
  const uint64_t nanos = waited / 64;
#ifdef __CUDA_ARCH__
  __nanosleep(static_cast<unsigned>(nanos < 100'000 ? nanos : 100'000));
#else
  if (waited > 1'000'000) {
    const timespec duration{0, static_cast<long>(nanos < 1'000'000 ? nanos : 1'000'000)};
    nanosleep(&duration, nullptr);
  } else if (waited > 5'000) {
    sched_yield();
  }
#endif
}

// Fails the group, and returns false. The host gets the first failure only.
EP4J_FUNCTION bool fail(ep4j_channels* channels, Cause cause, int peer = 0, Range range = {}) {
  if (channels->failed.exchange(1, kRelaxed) == 0) {
    *channels->report = {cause, kLayout, peer, range.peer_offset, range.local_offset, range.bytes};
    // Release: publishes the report. Pairs with the host's acquire.
    channels->reported->store(1, kRelease);
  }
  return false;
}

// Returns whether the group has not failed. All of these words are flags that publish nothing, so relaxed is enough.
EP4J_FUNCTION bool is_running(ep4j_channels* channels, uint64_t now) {
  const uint64_t read_at = channels->abort_read_at.load(kRelaxed);
  if ((now > read_at ? now - read_at : read_at - now) >= kHostIntervalNanos) {
    if (channels->abort->load(kRelaxed) != 0) return fail(channels, kAborted);
    channels->abort_read_at.store(now, kRelaxed);
  }
  return channels->failed.load(kRelaxed) == 0;
}

// Starts a call, and returns to the whole scope whether the call may go on. It is a barrier.
template <class Scope>
EP4J_FUNCTION bool begin(ep4j_channels* channels, int peer, Range range = {}) {
  const int64_t lower = range.peer_offset < range.local_offset ? range.peer_offset : range.local_offset;
  const int64_t upper = range.peer_offset < range.local_offset ? range.local_offset : range.peer_offset;
  bool ok;
  if (channels->layout != kLayout) {
    ok = fail(channels, kOtherLayout);
  } else if (peer < 0 || peer >= channels->ranks) {
    ok = fail(channels, kBadPeer, peer);
  } else if (range.bytes < 0 || lower < 0 || upper > channels->window_bytes - range.bytes) {
    ok = fail(channels, kBadRange, peer, range);
  } else if (peer == channels->rank && upper != lower && upper - lower < range.bytes) {
    ok = fail(channels, kOverlap, peer, range);
  } else {
    ok = Scope::index() != 0 || is_running(channels, now_nanos());
  }
  return Scope::all(ok);
}

// Waits until a count reaches `wanted`. A long wait is shown to the host, which finds the rank at fault and sets the
// abort flag. The timeout here is a little later, in case the host is stalled. The outbox's mark follows the ranks'.
EP4J_FUNCTION bool await(ep4j_channels* channels, const SharedWord* count, uint64_t wanted, int mark_at,
                         WaitMark mark) {
  const uint64_t start = now_nanos();
  uint64_t shown = 0;
  // Acquire: pairs with the release in send_signals(), or with the network's.
  while (count->load(kAcquire) < wanted) {
    const uint64_t now = now_nanos();
    const uint64_t waited = now > start ? now - start : 0;
    if (waited >= kLongWaitNanos && waited >= shown + kHostIntervalNanos) {
      shown = waited;
      // Relaxed: the host acts only on what it has read twice. Of several waits, it is to see the longest.
      if (channels->waited_nanos->load(kRelaxed) < waited) channels->waited_nanos->store(waited, kRelaxed);
      channels->wait_marks[mark_at] = mark;
      if (waited >= channels->timeout_nanos->load(kRelaxed)) return fail(channels, kTimeout);
    }
    if (!is_running(channels, now)) return false;
    back_off(waited);
  }
  if (shown != 0) {
    channels->wait_marks[mark_at] = kNotWaiting;
    if (channels->waited_nanos->load(kRelaxed) <= shown) channels->waited_nanos->store(0, kRelaxed);
  }
  return true;
}

// Waits until the network has finished with the outbox's first `count` puts.
EP4J_FUNCTION bool await_retired(ep4j_channels* channels, uint64_t count) {
  // This copy of the network's count is on the device. It may lag, which only sends a thread to the count itself.
  if (channels->puts_known_retired.load(kAcquire) >= count) return true;
  if (!await(channels, channels->puts_retired, count, channels->ranks, kWaitingForOutbox)) return false;
  channels->puts_known_retired.store(channels->puts_retired->load(kAcquire), kRelease);
  return true;
}

// Writes a put to the outbox, with a new count of signals unless that is 0. A full outbox cannot deadlock: a put waits
// only for puts with lower numbers, whose threads are running and wait for nothing else.
EP4J_FUNCTION bool post(ep4j_channels* channels, int peer, Range range, uint64_t signals) {
  const uint64_t number = channels->puts_posted.fetch_add(1, kRelaxed);
  const uint64_t entries = channels->outbox_entries;
  if (number >= entries && !await_retired(channels, number - entries + 1)) return false;
  Put& put = *reinterpret_cast<Put*>(channels->outbox + number % entries * channels->entry_bytes);
  put.peer = peer;
  put.source = channels->window_in_staging + range.local_offset;
  put.destination = channels->window_in_staging + range.peer_offset;
  put.bytes = range.bytes;
  put.signal_offset = signals != 0 ? channels->signals_in_staging : -1;
  put.signal_value = static_cast<int64_t>(signals);
  put.fenced = signals != 0;
  // Release: publishes the entry and the source bytes. Pairs with the network's acquire.
  put.stamp.store(number + 1, kRelease);
  return true;
}

// A peer sees signals as a count, which plain stores raise, because neither PCIe nor the network has atomic additions.
// So one thread at a time stores it. The thread that raised unsent_signals from 0 calls this function, which sends that
// thread's signal and all that other threads add meanwhile. Over the network, the first signal can carry a put.
EP4J_FUNCTION bool send_signals(ep4j_channels* channels, int peer, Range carried = {}) {
  Peer& link = channels->peers[peer];
  // Acquire and release: pairs with the additions in signal(), so each count follows the puts of all its signals.
  for (uint64_t count = 1; count != 0; count = link.unsent_signals.fetch_sub(count, kAcquireRelease) - count) {
    link.sent_signals += count;
    if (link.window != nullptr) {
      // Release: pairs with the acquire in the peer's await().
      link.signals_at_peer->store(link.sent_signals, kRelease);
    } else if (!post(channels, peer, carried, link.sent_signals)) {
      return false;
    }
    carried = {};
  }
  return true;
}

template <int kBytes>
struct alignas(kBytes) Bytes {
  char bytes[kBytes];
};

// Copies in units of kBytes, to which both addresses can be aligned at once. Four loads are in flight in each thread.
template <class Scope, int kBytes>
EP4J_FUNCTION void copy_units(char* to, const char* from, int64_t bytes) {
  using Unit = Bytes<kBytes>;
  const int64_t first = Scope::index(), step = Scope::size();
  const int64_t to_boundary = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kBytes);
  const int64_t head = to_boundary < bytes ? to_boundary : bytes, units = (bytes - head) / kBytes;
  const Unit* source = reinterpret_cast<const Unit*>(from + head);
  Unit* target = reinterpret_cast<Unit*>(to + head);
  int64_t i = first;
  for (; i + 3 * step < units; i += 4 * step) {
    const Unit a = source[i], b = source[i + step], c = source[i + 2 * step], d = source[i + 3 * step];
    target[i] = a, target[i + step] = b, target[i + 2 * step] = c, target[i + 3 * step] = d;
  }
  for (; i < units; i += step) target[i] = source[i];
  for (i = first; i < head; i += step) to[i] = from[i];
  for (i = head + units * kBytes + first; i < bytes; i += step) to[i] = from[i];
}

template <class Scope>
EP4J_FUNCTION void copy(char* to, const char* from, int64_t bytes) {
  const uintptr_t apart = reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
  if (apart == 0) return;
#ifndef __CUDA_ARCH__
  if (Scope::size() == 1) return static_cast<void>(std::memcpy(to, from, static_cast<size_t>(bytes)));
#endif
  if (apart % 16 == 0) return copy_units<Scope, 16>(to, from, bytes);
  if (apart % 4 == 0) return copy_units<Scope, 4>(to, from, bytes);
  copy_units<Scope, 1>(to, from, bytes);
}

}  // namespace detail

// Copies bytes from this rank's window to the peer's, which may be this rank. The put reads what the scope wrote before
// the call. The source must then stay unchanged until a flush, or until the peer is known to have the bytes.
template <class Scope>
EP4J_FUNCTION bool put(ep4j_channels* channels, int peer, int64_t peer_offset, int64_t local_offset, int64_t bytes) {
  const detail::Range range{peer_offset, local_offset, bytes};
  if (!detail::begin<Scope>(channels, peer, range)) return false;
  char* window = channels->peers[peer].window;
  if (window != nullptr) detail::copy<Scope>(window + peer_offset, channels->window + local_offset, bytes);
  return Scope::all(window != nullptr || Scope::index() != 0 || detail::post(channels, peer, range, 0));
}

// Sends the peer one signal. It arrives after every put to that peer that came before it: in this scope, before a
// barrier that this scope has passed, or earlier in the stream.
template <class Scope>
EP4J_FUNCTION bool signal(ep4j_channels* channels, int peer) {
  if (!detail::begin<Scope>(channels, peer)) return false;
  return Scope::all(Scope::index() != 0 ||
                    channels->peers[peer].unsent_signals.fetch_add(1, detail::kAcquireRelease) != 0 ||
                    detail::send_signals(channels, peer));
}

// Waits for one signal from the peer. Signals are counted, and have no names: this rank's nth wait for a peer ends once
// that peer's nth signal has arrived. The scope may then read the puts that came before those n signals.
template <class Scope>
EP4J_FUNCTION bool wait(ep4j_channels* channels, int peer) {
  if (!detail::begin<Scope>(channels, peer)) return false;
  detail::Peer& link = channels->peers[peer];
  return Scope::all(Scope::index() != 0 ||
                    detail::await(channels, link.signals_from_peer, link.waits.fetch_add(1, detail::kRelaxed) + 1, peer,
                                  detail::kWaitingForSignal));
}

// Waits until the sources of the earlier puts to the peer may be overwritten. It does not say that they have arrived.
template <class Scope>
EP4J_FUNCTION bool flush(ep4j_channels* channels, int peer) {
  if (!detail::begin<Scope>(channels, peer)) return false;
  return Scope::all(Scope::index() != 0 || channels->peers[peer].window != nullptr ||
                    detail::await_retired(channels, channels->puts_posted.load(detail::kRelaxed)));
}

}  // namespace ep4j

#undef EP4J_FUNCTION

#endif
