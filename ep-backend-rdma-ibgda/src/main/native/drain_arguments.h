// What the bindings pass to the drain module's kernels.
#pragma once

#include <cstdint>

namespace ep::ibgda {

constexpr int kDrainThreads = 256;

struct Drain {
  char* outbox;
  char* staging;
  // 0, or the first fault: its cause above bit 32, and the peer below. In device memory, shared by a rank's outboxes.
  unsigned long long* fault;
  // The same in host memory, where IbgdaNetwork watches it.
  unsigned long long* host_fault;
  int64_t timeout_nanos;
  int32_t entries;
  // Whether to wait until the NIC has finished with every put so far.
  int32_t complete;
};

// What ep_inspect reports, as bits. Startup reads them.
constexpr int kIbgdaRuns = 1;
constexpr int kCpuRingsDoorbell = 2;

}  // namespace ep::ibgda
