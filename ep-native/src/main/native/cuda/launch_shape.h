// The block size and shared memory of each kernel, for the launcher and the kernels alike.
#pragma once

#include "abi.h"

namespace ep {

// Every GPU from sm_80 on grants this much on request.
constexpr unsigned kWorkBytes = 57 << 10;

inline unsigned shared_bytes(Kernel kernel) {
  return kernel == Kernel::kDispatch || kernel == Kernel::kCombine ? kWorkBytes : 0;
}

inline unsigned block_threads(Kernel kernel, const KernelArgs& step) {
  if (kernel == Kernel::kCollectiveRound) return 32u * reinterpret_cast<const RoundArgs&>(step).warps;
  return kernel == Kernel::kChannelWait ? 32 : 1024;
}

}  // namespace ep
