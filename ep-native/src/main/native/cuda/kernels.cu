// The CUDA entry point of each kernel, named ep_ followed by the kernel's function.
// clang-format off
#include "primitives.cuh"
#include "rows.cuh"
#include "../kernels/entry_points.h"
#include "launch_config.h"
// clang-format on

static_assert(sizeof(ep::gpu::Tile) <= ep::kSharedBytes);
static_assert(sizeof(ep::gpu::WorkItem<ep::gpu::Target>) <= ep::kSharedBytes);

extern __shared__ __align__(16) char shared[];

#define EP_KERNEL(constant, function, Args)                          \
  extern "C" __global__ void __launch_bounds__(ep::kBlockThreads, 1) \
      ep_##function(const __grid_constant__ ep::Args args) {         \
    ep::gpu::function(args, shared);                                 \
  }
EP_FOR_EACH_KERNEL(EP_KERNEL)
