// Every kernel's function. Each takes the kernel's arguments and the block's shared memory. A device includes this
// header after its own primitives and rows headers.
//
// A launch of DISPATCH or COMBINE runs the phases that the host selects. There is no grid barrier between phases. A
// phase that needs the whole grid to have finished the previous phase first waits for a signal from its own rank, so
// all blocks of the grid must be resident at once.
#pragma once

#include "channel.h"
#include "collective.h"
#include "combine.h"
#include "compute_offsets.h"
#include "kernel_list.h"
#include "route.h"
#include "scatter.h"

namespace ep::EP_TARGET {

// The throughput protocol computes the offsets before SCATTER, which then stores final rows. The low-latency protocol
// sends its records first, and computes the offsets while the records travel.
EP_FN void dispatch(const KernelArgs& args, char* shared) {
  prefetch_tables(args);
  // The launch with ROUTE starts a new call. Later launches of the dispatch find its number in the state.
  const uint64_t call = args.state->call + has_phase(args, Phase::kRoute);
  if (has_phase(args, Phase::kRoute)) route(args, call, shared);
  if (has_phase(args, Phase::kRoute) && has_phase(args, Phase::kScatter)) prefetch_tokens(args);
  bool just_accepted = false;
  if (has_phase(args, Phase::kComputeOffsets) && !args.low_latency) just_accepted = compute_offsets(args, call);
  if (has_phase(args, Phase::kScatter)) scatter(args, call, just_accepted, shared);
  if (has_phase(args, Phase::kComputeOffsets) && args.low_latency) compute_offsets(args, call);
  if (has_phase(args, Phase::kForward)) forward(args, call, shared);
  if (has_phase(args, Phase::kExpand)) expand(args, call, shared);
}

EP_FN void combine(const KernelArgs& args, char* shared) {
  prefetch_tables(args);
  // On its lane, a combine is always the next call after its dispatch.
  const uint64_t call = args.state->dispatch_call + 1;
  if (has_phase(args, Phase::kCopyOutputs)) copy_outputs(args);
  if (has_phase(args, Phase::kLocalReduce)) local_reduce(args, call, shared);
  if (has_phase(args, Phase::kGatewayReduce)) gateway_reduce(args, call, shared);
  if (has_phase(args, Phase::kFinalReduce)) final_reduce(args, call, shared);
}

}  // namespace ep::EP_TARGET
