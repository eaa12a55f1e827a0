// The names of the kernels.
#pragma once

// STEP(its Kernel, its name, its argument's type, a call of it with the argument `s` and the block's `memory`)
#define EP_EACH_STEP(STEP)                                      \
  STEP(kDispatch, dispatch, KernelArgs, dispatch(s, memory))    \
  STEP(kCombine, combine, KernelArgs, combine(s, memory))       \
  STEP(kCollectiveRound, exchange, RoundArgs, exchange(s))      \
  STEP(kChannelSend, channel_send, KernelArgs, channel_send(s)) \
  STEP(kChannelWait, channel_wait, KernelArgs, channel_wait(s))
