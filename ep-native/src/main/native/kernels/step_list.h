// The names of the steps.
#pragma once

// STEP(its Kernel, its name, a call of it with the step `s` and the warps' `memory`)
#define EP_EACH_STEP(STEP)                          \
  STEP(kRoute, route, route(s))                     \
  STEP(kPlace, place, place(s))                     \
  STEP(kScatter, scatter, scatter(s, memory))       \
  STEP(kForward, forward, forward(s, memory))       \
  STEP(kSettle, settle, settle(s, memory))          \
  STEP(kStage, stage, stage(s))                     \
  STEP(kFold, fold, fold(s, memory))                \
  STEP(kReply, reply, reply(s, memory))             \
  STEP(kReduce, reduce, reduce(s, memory))          \
  STEP(kChannelSend, channel_send, channel_send(s)) \
  STEP(kChannelWait, channel_wait, channel_wait(s))
