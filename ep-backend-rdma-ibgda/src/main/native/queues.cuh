// Bounded waits on IBGDA's send queues. NVSHMEM's own spin for ever on a full queue or a dead peer, so the drain reads
// the completion entries itself, and calls NVSHMEM only when it will not have to wait.
#pragma once

#include <nvshmem.h>

#include "drain_arguments.h"

namespace ep::ibgda {

// IbgdaNetwork.describe() words these.
enum class Fault : unsigned long long { kNone, kStalled, kRejected };

__device__ inline int64_t now_nanos() {
  int64_t nanos;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanos));
  return nanos;
}

template <class T>
__device__ T peek(const T* address) {
  return *static_cast<const volatile T*>(address);
}

__device__ inline void record(const Drain& d, Fault fault, int peer) {
  const unsigned long long word = static_cast<unsigned long long>(fault) << 32 | static_cast<unsigned>(peer);
  // Relaxed: the word is the whole message.
  if (atomicCAS(d.fault, 0, word) == 0) *static_cast<volatile unsigned long long*>(d.host_fault) = word;
}

__device__ inline int queues_per_peer() {
  return nvshmemi_ibgda_device_state_d.num_rc_per_pe * nvshmemi_ibgda_device_state_d.num_devices_initialized;
}

__device__ inline const nvshmemi_ibgda_device_qp_t& queue_to(int peer, int which) {
#if NVSHMEM_VENDOR_MINOR_VERSION < 5
  return nvshmemi_ibgda_device_state_d.globalmem.rcs[peer * queues_per_peer() + which];
#else
  return nvshmemi_ibgda_device_state_d.globalmem.rcs[which * nvshmem_n_pes() + peer];
#endif
}

// Waits until the NIC has finished the first `count` requests of a queue, modulo 2^16.
__device__ inline bool await_requests(const Drain& d, int peer, const nvshmemi_ibgda_device_qp_t& queue,
                                      uint64_t count) {
  // The completion queue is collapsed into one entry, which starts as all ones and names the last finished request.
  const auto* entry = static_cast<const mlx5_cqe64*>(queue.tx_wq.cq->cqe);
  const int64_t deadline = now_nanos() + d.timeout_nanos;
  while (peek(d.fault) == 0) {
    const unsigned big_endian = peek(&entry->wqe_counter);
    const unsigned finished = (big_endian >> 8 | big_endian << 8) + 1;
    __threadfence();  // A failed request also counts, so its opcode is read after the counter.
    if (peek(&entry->op_own) >> 4 == MLX5_CQE_REQ_ERR) {
      record(d, Fault::kRejected, peer);
    } else if (static_cast<int16_t>(finished - count) >= 0) {
      return true;
    } else if (now_nanos() > deadline) {
      record(d, Fault::kStalled, peer);
    }
  }
  return false;
}

enum class Until { kHalfEmpty, kEmpty };

// Waits for the queues to a peer. Half of a queue is room for what all of a rank's drains can post at once. False if
// the network has failed, after which nothing may be posted.
__device__ inline bool await_queues(const Drain& d, int peer, Until until) {
  // A peer whose heap is mapped gets plain stores, and has no queue to wait for.
  if (nvshmem_ptr(d.staging, peer) != nullptr) return peek(d.fault) == 0;
  for (int which = 0; which < queues_per_peer(); ++which) {
    const nvshmemi_ibgda_device_qp_t& queue = queue_to(peer, which);
    const uint64_t posted = peek(&queue.mvars.tx_wq.ready_head);
    if (!await_requests(d, peer, queue, until == Until::kEmpty ? posted : posted - queue.tx_wq.nwqes / 2)) return false;
  }
  return true;
}

}  // namespace ep::ibgda
