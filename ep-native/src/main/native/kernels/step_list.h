// The names of the steps.
#pragma once

// STEP(its Kernel, its name, its argument's type, a call of it with the argument `s` and the warps' `memory`)
#define EP_EACH_STEP(STEP)                                \
  STEP(kRoute, route, Step, route(s))                     \
  STEP(kPlace, place, Step, place(s))                     \
  STEP(kScatter, scatter, Step, scatter(s, memory))       \
  STEP(kForward, forward, Step, forward(s, memory))       \
  STEP(kSettle, settle, Step, settle(s, memory))          \
  STEP(kStage, stage, Step, stage(s))                     \
  STEP(kFold, fold, Step, fold(s, memory))                \
  STEP(kReply, reply, Step, reply(s, memory))             \
  STEP(kReduce, reduce, Step, reduce(s, memory))          \
  STEP(kExchange, exchange, Round, exchange(s))           \
  STEP(kChannelSend, channel_send, Step, channel_send(s)) \
  STEP(kChannelWait, channel_wait, Step, channel_wait(s))
