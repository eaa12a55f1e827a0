// The arguments and results of the kernels in drain.cu.
#pragma once

#include <cstdint>

namespace ep::ibgda {

// The size of the drain kernel's one block: eight warps, each of which sends one put at a time.
constexpr int kDrainThreads = 256;

struct DrainArgs {
  char* outbox;
  char* staging;
  // The fault word: 0, or the first fault, with its cause in the high 32 bits and the peer's rank in the low 32. It is
  // in device memory, and all of a rank's outboxes share it.
  unsigned long long* fault;
  // A copy of the fault word in host memory, which IbgdaNetwork.java polls.
  unsigned long long* host_fault;
  int64_t timeout_nanos;
  // How many entries the outbox has.
  int32_t entries;
  // Whether to wait until the NIC has finished with every put so far.
  int32_t complete;
};

// The bits that ep_inspect reports. NvshmemStartup.java reads them.
constexpr int kIbgdaRuns = 1;
constexpr int kCpuRingsDoorbell = 2;

}  // namespace ep::ibgda
