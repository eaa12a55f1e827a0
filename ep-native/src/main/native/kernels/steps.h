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

EP_FN void dispatch(const KernelArgs& s, char* memory) {
  warm_tables(s);
  const uint64_t call = s.state->call + runs(s, Phase::kRoute);
  if (runs(s, Phase::kRoute)) route(s, call, memory);
  if (runs(s, Phase::kRoute) && runs(s, Phase::kScatter)) warm_tokens(s);
  const bool accepted = runs(s, Phase::kComputeOffsets) && !s.low_latency && place(s, call);
  if (runs(s, Phase::kScatter)) scatter(s, call, accepted, memory);
  if (runs(s, Phase::kComputeOffsets) && s.low_latency) place(s, call);
  if (runs(s, Phase::kForward)) forward(s, call, memory);
  if (runs(s, Phase::kExpand)) settle(s, call, memory);
}

EP_FN void combine(const KernelArgs& s, char* memory) {
  warm_tables(s);
  const uint64_t call = s.state->batch_call + 1;
  if (runs(s, Phase::kCopyOutputs)) stage(s);
  if (runs(s, Phase::kLocalReduce)) fold(s, call, memory);
  if (runs(s, Phase::kGatewayReduce)) reply(s, call, memory);
  if (runs(s, Phase::kFinalReduce)) reduce(s, call, memory);
}

}  // namespace ep::EP_TARGET
