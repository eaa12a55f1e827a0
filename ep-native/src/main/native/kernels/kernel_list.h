// The list of kernels, from which each device generates its entry points and its launcher.
#pragma once

// KERNEL(its constant in enum Kernel, its function in entry_points.h, the type of its arguments)
#define EP_FOR_EACH_KERNEL(KERNEL)                       \
  KERNEL(kDispatch, dispatch, KernelArgs)                \
  KERNEL(kCombine, combine, KernelArgs)                  \
  KERNEL(kExtendedCombine, extended_combine, KernelArgs) \
  KERNEL(kGeneralCombine, general_combine, KernelArgs)   \
  KERNEL(kOwnedDispatch, owned_dispatch, KernelArgs)     \
  KERNEL(kHandle, handle, KernelArgs)                    \
  KERNEL(kCollectiveRound, collective_round, RoundArgs)  \
  KERNEL(kChannelSend, channel_send, KernelArgs)         \
  KERNEL(kChannelWait, channel_wait, KernelArgs)
