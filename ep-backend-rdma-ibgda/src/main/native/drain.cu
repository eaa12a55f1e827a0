// The drain module. DrainModule builds it for the NVSHMEM that it will run with, whose device code is all inlined.
#include <nvshmem.h>
#include <nvshmemx.h>

#include <cstddef>

#include "abi.h"
#include "host_abi.h"
#include "queues.cuh"

// NVSHMEM's device library would define these. nvshmemx_cumodule_init() checks the version and fills in the rest.
__constant__ nvshmemi_device_host_state_t nvshmemi_device_state_d;
__constant__ nvshmemi_ibgda_device_state_t nvshmemi_ibgda_device_state_d;
__constant__ nvshmemi_version_t nvshmemi_device_lib_version_d = {
    NVSHMEM_VENDOR_MAJOR_VERSION, NVSHMEM_VENDOR_MINOR_VERSION, NVSHMEM_VENDOR_PATCH_VERSION};

namespace ep::ibgda {

constexpr nvshmemx_init_attr_t kTheirs = NVSHMEMX_INIT_ATTR_INITIALIZER;
constexpr InitAttributes kOurs(NVSHMEM_VENDOR_MINOR_VERSION);
static_assert(sizeof(kOurs) == sizeof(kTheirs) && sizeof(UniqueId) == sizeof(nvshmemx_uniqueid_t));
static_assert(kOurs.version == kTheirs.version && kOurs.args_version == kTheirs.args.version);
static_assert(kOurs.id_version == kTheirs.args.uid_args.version && kInitWithUniqueId == NVSHMEMX_INIT_WITH_UNIQUEID);
static_assert(offsetof(InitAttributes, id_version) == offsetof(nvshmemx_init_attr_t, args.uid_args));
static_assert(offsetof(InitAttributes, ranks) == offsetof(nvshmemx_init_attr_t, args.uid_args.nranks));

constexpr int kLanes = 32;

// The head of an outbox, before kRingOffset. IbgdaNetwork reads row_bytes.
struct Head {
  unsigned long long retired;
  unsigned long long row_bytes;
};

// Warp: hands one put to NVSHMEM. Data and signal share a queue pair, which keeps their order.
__device__ void send(const Drain& d, const Put& put) {
  const int peer = static_cast<int>(put.peer);
  const bool leader = threadIdx.x % kLanes == 0;
  // One queue pair is a fence by itself.
  const Until until = put.fenced && queues_per_peer() > 1 ? Until::kEmpty : Until::kHalfEmpty;
  if (!__any_sync(~0u, leader && await_queues(d, peer, until))) return;
  char* to = d.staging + put.destination;
  const char* from = d.staging + put.source;
  auto* signal = reinterpret_cast<uint64_t*>(d.staging + put.signal_offset);
  if (put.signal_offset < 0) {
    if (put.bytes > 0) nvshmemx_putmem_nbi_warp(to, from, put.bytes, peer);
  } else if (put.bytes > 0) {
    nvshmemx_putmem_signal_nbi_warp(to, from, put.bytes, signal, put.signal_value, NVSHMEM_SIGNAL_SET, peer);
  } else if (leader) {
    // Releases earlier stores into a mapped heap. Pairs with the acquire in await_word().
    __threadfence_system();
    nvshmemx_signal_op(signal, put.signal_value, NVSHMEM_SIGNAL_SET, peer);
  }
  __syncwarp();
}

// One block, a warp to a put. The kernel before it on the stream posted at most one put to each peer, and has ended, so
// plain loads see them. Its place in the ring is in device memory, so that a graph can replay it.
extern "C" __global__ void __launch_bounds__(kDrainThreads) ep_drain(const Drain d) {
  Head& head = *reinterpret_cast<Head*>(d.outbox);
  const unsigned long long first = head.retired;
  __syncthreads();
  for (unsigned long long number = first + threadIdx.x / kLanes;; number += kDrainThreads / kLanes) {
    const Put& put = *reinterpret_cast<const Put*>(d.outbox + kRingOffset + number % d.entries * kPutBytes);
    if (static_cast<unsigned long long>(put.stamp) != number + 1) break;
    send(d, put);
    if (threadIdx.x % kLanes == 0) {
      // Only later kernels on this stream read these.
      atomicMax(&head.retired, number + 1);
      atomicAdd(&head.row_bytes, static_cast<unsigned long long>(put.row_bytes));
    }
  }
  if (!d.complete) return;
  __syncthreads();
  for (int peer = threadIdx.x; peer < nvshmem_n_pes(); peer += kDrainThreads) await_queues(d, peer, Until::kEmpty);
}

// One thread: says what NVSHMEM's device calls will run on.
extern "C" __global__ void ep_inspect(int* report) {
  const bool runs = nvshmemi_device_state_d.ibgda_is_initialized && nvshmemi_ibgda_device_state_d.num_rc_per_pe > 0;
  *report = runs ? kIbgdaRuns | (nvshmemi_ibgda_device_state_d.use_async_postsend ? kCpuRingsDoorbell : 0) : 0;
}

}  // namespace ep::ibgda
