// The block size and shared memory of each kernel, for the launcher and the kernels alike.
#pragma once

#include "abi.h"

namespace ep {

constexpr int kSharedBytesPerSlot = 40;

struct LaunchShape {
  unsigned threads;
  unsigned shared_bytes;
};

inline LaunchShape launch_shape(Kernel kernel, const Step& step) {
  const int top_k = step.top_k;
  if (kernel == Kernel::kExchange) return {32u * reinterpret_cast<const Round&>(step).warps, 0};
  if (kernel == Kernel::kChannelWait) return {32, 0};
  if (kernel == Kernel::kRoute || kernel == Kernel::kPlace || kernel == Kernel::kStage ||
      kernel == Kernel::kChannelSend) {
    return {1024, 0};
  }
  // Stay within the 48 KiB that every GPU grants without asking.
  const unsigned warps = top_k <= 32 ? 32 : top_k <= 64 ? 16 : 8;
  return {warps * 32, warps * top_k * kSharedBytesPerSlot};
}

}  // namespace ep
