// Bounded waits on IBGDA's send queues. NVSHMEM's own waits spin for ever on a full queue or a dead peer. So the drain
// kernel reads the completion entries itself, and calls NVSHMEM only when NVSHMEM will not have to wait.
#pragma once

#include <nvshmem.h>

#include "drain_arguments.h"

namespace ep::ibgda {

// The causes in a fault word. IbgdaNetwork.describeFault() turns them into messages.
enum class Fault : unsigned long long { kNone, kStalled, kRequestFailed };

// A completion entry has its opcode in the high four bits of op_own.
constexpr int kOpcodeShift = 4;

__device__ inline int64_t now_nanos() {
  int64_t nanos;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanos));
  return nanos;
}

template <class T>
__device__ T load_volatile(const T* address) {
  return *static_cast<const volatile T*>(address);
}

__device__ inline void record_fault(const DrainArgs& args, Fault fault, int peer) {
  const unsigned long long word = static_cast<unsigned long long>(fault) << 32 | static_cast<unsigned>(peer);
  // Only the first fault is kept. Relaxed ordering is enough, because the word publishes no other data.
  if (atomicCAS(args.fault, 0, word) == 0) *static_cast<volatile unsigned long long*>(args.host_fault) = word;
}

__device__ inline int queues_per_peer() {
  return nvshmemi_ibgda_device_state_d.num_rc_per_pe * nvshmemi_ibgda_device_state_d.num_devices_initialized;
}

// NVSHMEM 3.4 orders its queue pairs by peer, and 3.5 by index.
__device__ inline const nvshmemi_ibgda_device_qp_t& queue_to(int peer, int index) {
#if NVSHMEM_VENDOR_MINOR_VERSION < 5
  return nvshmemi_ibgda_device_state_d.globalmem.rcs[peer * queues_per_peer() + index];
#else
  return nvshmemi_ibgda_device_state_d.globalmem.rcs[index * nvshmem_n_pes() + peer];
#endif
}

// Waits until the NIC has finished the first `count` requests of a queue. The NIC counts modulo 2^16. Returns false if
// the network has failed.
__device__ inline bool await_requests(const DrainArgs& args, int peer, const nvshmemi_ibgda_device_qp_t& queue,
                                      uint64_t count) {
  // The completion queue is collapsed into a single entry. The entry starts as all ones, and holds the big-endian index
  // of the last finished request.
  const auto* entry = static_cast<const mlx5_cqe64*>(queue.tx_wq.cq->cqe);
  const int64_t deadline = now_nanos() + args.timeout_nanos;
  while (load_volatile(args.fault) == 0) {
    const unsigned big_endian = load_volatile(&entry->wqe_counter);
    const unsigned finished = (big_endian >> 8 | big_endian << 8) + 1;
    // A failed request also advances the counter, so the opcode must be read after the counter.
    __threadfence();
    if (load_volatile(&entry->op_own) >> kOpcodeShift == MLX5_CQE_REQ_ERR) {
      record_fault(args, Fault::kRequestFailed, peer);
    } else if (static_cast<int16_t>(finished - count) >= 0) {
      return true;
    } else if (now_nanos() > deadline) {
      record_fault(args, Fault::kStalled, peer);
    }
  }
  return false;
}

enum class QueueLevel { kHalfEmpty, kEmpty };

// Waits until every queue to a peer has drained to the given level. Half of a queue is enough room for all that a
// rank's drain kernels can post at once. Returns false if the network has failed, after which nothing may be posted.
__device__ inline bool await_queues(const DrainArgs& args, int peer, QueueLevel level) {
  // NVSHMEM reaches a peer whose heap is mapped with plain stores, so there is no queue to wait for.
  if (nvshmem_ptr(args.staging, peer) != nullptr) return load_volatile(args.fault) == 0;
  for (int index = 0; index < queues_per_peer(); ++index) {
    const nvshmemi_ibgda_device_qp_t& queue = queue_to(peer, index);
    const uint64_t posted = load_volatile(&queue.mvars.tx_wq.ready_head);
    if (!await_requests(args, peer, queue, level == QueueLevel::kEmpty ? posted : posted - queue.tx_wq.nwqes / 2))
      return false;
  }
  return true;
}

}  // namespace ep::ibgda
