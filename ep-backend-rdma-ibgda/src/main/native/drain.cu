// The drain kernel, which hands the puts of an outbox to NVSHMEM's device API. DrainModule.java compiles this file on
// the user's machine, against the NVSHMEM that it will run with. All of NVSHMEM's device code is inlined.
#include <nvshmem.h>
#include <nvshmemx.h>

#include <cstddef>

#include "abi.h"
#include "host_abi.h"
#include "queues.cuh"

// NVSHMEM's device library, which is not linked, would define these symbols. nvshmemx_cumodule_init() checks the
// version, and fills in the two states.
__constant__ nvshmemi_device_host_state_t nvshmemi_device_state_d;
__constant__ nvshmemi_ibgda_device_state_t nvshmemi_ibgda_device_state_d;
__constant__ nvshmemi_version_t nvshmemi_device_lib_version_d = {
    NVSHMEM_VENDOR_MAJOR_VERSION, NVSHMEM_VENDOR_MINOR_VERSION, NVSHMEM_VENDOR_PATCH_VERSION};

namespace ep::ibgda {

// Checks the declarations of host_abi.h against this NVSHMEM's headers.
constexpr nvshmemx_init_attr_t kNvshmemAttributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
constexpr InitAttributes kDeclaredAttributes(NVSHMEM_VENDOR_MINOR_VERSION);
static_assert(sizeof(kDeclaredAttributes) == sizeof(kNvshmemAttributes) &&
              sizeof(UniqueId) == sizeof(nvshmemx_uniqueid_t));
static_assert(kDeclaredAttributes.version == kNvshmemAttributes.version &&
              kDeclaredAttributes.args_version == kNvshmemAttributes.args.version);
static_assert(kDeclaredAttributes.id_version == kNvshmemAttributes.args.uid_args.version &&
              kInitWithUniqueId == NVSHMEMX_INIT_WITH_UNIQUEID);
static_assert(offsetof(InitAttributes, id_version) == offsetof(nvshmemx_init_attr_t, args.uid_args));
static_assert(offsetof(InitAttributes, ranks) == offsetof(nvshmemx_init_attr_t, args.uid_args.nranks));

constexpr int kWarpThreads = 32;

// The start of an outbox, before its entries at kRingOffset. IbgdaNetwork.java reads row_bytes.
struct OutboxHeader {
  unsigned long long retired;
  unsigned long long row_bytes;
};

// Hands one put to NVSHMEM. A whole warp must call it. The data and the signal use the same queue pair, which keeps
// them in order.
__device__ void send_put(const DrainArgs& args, const Put& put) {
  const int peer = static_cast<int>(put.peer);
  const bool leader = threadIdx.x % kWarpThreads == 0;
  // A fenced put must follow the earlier puts to its peer. A single queue pair orders them by itself. With several, all
  // must be empty first.
  const QueueLevel level = put.fenced && queues_per_peer() > 1 ? QueueLevel::kEmpty : QueueLevel::kHalfEmpty;
  if (!__any_sync(~0u, leader && await_queues(args, peer, level))) return;
  char* to = args.staging + put.destination;
  const char* from = args.staging + put.source;
  auto* signal = reinterpret_cast<uint64_t*>(args.staging + put.signal_offset);
  if (put.signal_offset < 0) {
    if (put.bytes > 0) nvshmemx_putmem_nbi_warp(to, from, put.bytes, peer);
  } else if (put.bytes > 0) {
    nvshmemx_putmem_signal_nbi_warp(to, from, put.bytes, signal, put.signal_value, NVSHMEM_SIGNAL_SET, peer);
  } else if (leader) {
    // Release, system scope: earlier stores into a mapped peer heap arrive before the signal. Pairs with the acquire in
    // the kernel that waits for the signal.
    __threadfence_system();
    nvshmemx_signal_op(signal, put.signal_value, NVSHMEM_SIGNAL_SET, peer);
  }
  __syncwarp();
}

// Runs as one block, in which each warp sends one put at a time. The preceding kernel on the stream posted at most one
// put to each peer. That kernel has ended, so plain loads see its puts. The position in the ring is kept in device
// memory rather than passed as an argument, so that a graph can replay the launch.
extern "C" __global__ void __launch_bounds__(kDrainThreads) ep_drain(const DrainArgs args) {
  OutboxHeader& header = *reinterpret_cast<OutboxHeader*>(args.outbox);
  const unsigned long long first = header.retired;
  __syncthreads();
  for (unsigned long long number = first + threadIdx.x / kWarpThreads;; number += kDrainThreads / kWarpThreads) {
    const Put& put = *reinterpret_cast<const Put*>(args.outbox + kRingOffset + number % args.entries * kPutBytes);
    if (static_cast<unsigned long long>(put.stamp) != number + 1) break;
    send_put(args, put);
    if (threadIdx.x % kWarpThreads == 0) {
      // Relaxed atomics are enough, because only later work on this stream depends on these counts.
      atomicMax(&header.retired, number + 1);
      atomicAdd(&header.row_bytes, static_cast<unsigned long long>(put.row_bytes));
    }
  }
  if (!args.complete) return;
  __syncthreads();
  for (int peer = threadIdx.x; peer < nvshmem_n_pes(); peer += kDrainThreads)
    await_queues(args, peer, QueueLevel::kEmpty);
}

// Reports which transport NVSHMEM's device calls will use, as the bits of drain_arguments.h. Runs as one thread.
extern "C" __global__ void ep_inspect(int* report) {
  const bool runs = nvshmemi_device_state_d.ibgda_is_initialized && nvshmemi_ibgda_device_state_d.num_rc_per_pe > 0;
  *report = runs ? kIbgdaRuns | (nvshmemi_ibgda_device_state_d.use_async_postsend ? kCpuRingsDoorbell : 0) : 0;
}

}  // namespace ep::ibgda
