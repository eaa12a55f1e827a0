// The block size and the dynamic shared memory of each kernel. Both the launcher and the kernels include this header.
#pragma once

#include "abi.h"

namespace ep {

// A block of this many threads, with 64 registers each, fills an SM. So the number of blocks is the number of SMs in
// use.
constexpr unsigned kBlockThreads = 1024;
constexpr unsigned kWarpThreads = 32;
// Room for a Tile or a WorkItem. Every GPU from sm_80 on grants this much on request.
constexpr unsigned kSharedBytes = 57 << 10;

inline unsigned shared_bytes(Kernel kernel) {
  const bool needs_none =
      kernel == Kernel::kCollectiveRound || kernel == Kernel::kChannelSend || kernel == Kernel::kChannelWait;
  return needs_none ? 0 : kSharedBytes;
}

inline unsigned block_threads(Kernel kernel, const void* args) {
  if (kernel == Kernel::kCollectiveRound) return kWarpThreads * static_cast<const RoundArgs*>(args)->warps;
  return kernel == Kernel::kChannelWait ? kWarpThreads : kBlockThreads;
}

}  // namespace ep
