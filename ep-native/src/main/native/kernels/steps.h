// Every kernel. Include it after a device's team and rows.
//
// A launch of dispatch or combine runs the steps that the host names. A step that needs the whole grid to have finished
// the one before starts by waiting for a signal of its own rank, so the blocks must all be resident.
#pragma once

#include "channel.h"
#include "combine.h"
#include "exchange.h"
#include "place.h"
#include "route.h"
#include "step_list.h"

namespace ep::EP_TARGET {

EP_FN void dispatch(const Step& s, char* memory) {
  warm_tables(s);
  const uint64_t call = s.state->call + runs(s, Task::kRoute);
  if (runs(s, Task::kRoute)) route(s, call, memory);
  if (runs(s, Task::kRoute) && runs(s, Task::kScatter)) warm_tokens(s);
  const bool accepted = runs(s, Task::kPlace) && !s.low_latency && place(s, call);
  if (runs(s, Task::kScatter)) scatter(s, call, accepted, memory);
  if (runs(s, Task::kPlace) && s.low_latency) place(s, call);
  if (runs(s, Task::kForward)) forward(s, call, memory);
  if (runs(s, Task::kSettle)) settle(s, call, memory);
}

EP_FN void combine(const Step& s, char* memory) {
  warm_tables(s);
  const uint64_t call = s.state->batch_call + 1;
  if (runs(s, Task::kStage)) stage(s);
  if (runs(s, Task::kFold)) fold(s, call, memory);
  if (runs(s, Task::kReply)) reply(s, call, memory);
  if (runs(s, Task::kReduce)) reduce(s, call, memory);
}

}  // namespace ep::EP_TARGET
