// The steps for one instruction set. The build compiles this once for each, naming it in EP_TARGET.
// clang-format off
#include "team.h"
#include "rows.h"
#include "../kernels/steps.h"
#include "kernels.h"
// clang-format on

#include <algorithm>

namespace ep::EP_TARGET {
namespace {

// A step is copied, so that the compiler knows that no store to a row changes it. A round, which starts with its step,
// is too large for that to pay.
KernelArgs argument(const KernelArgs* step) { return *step; }
const RoundArgs& argument(const RoundArgs* round) { return *round; }

void run_step(Kernel kernel, const KernelArgs& step) {
  alignas(16) char memory[std::max(sizeof(Tile), sizeof(Work<Target>))];
  switch (kernel) {
#define EP_CASE(kernel, name, Argument, call)                               \
  case Kernel::kernel: {                                                    \
    const Argument& s = argument(reinterpret_cast<const Argument*>(&step)); \
    call;                                                                   \
    break;                                                                  \
  }
    EP_EACH_STEP(EP_CASE)
  }
  fence_streamed_stores();
}

void copy_range(char* to, const char* from, int64_t bytes) {
  // Below this, the copy may well be read while it is still in cache.
  constexpr int64_t kLarge = 4 << 20;
  if (bytes < kLarge) {
    __builtin_memmove(to, from, bytes);
    return;
  }
  for (int64_t done = 0; done < bytes; done += kLarge) {
    copy_piece(from + done, to + done, Reuse::kLate, 0, static_cast<int>(lesser(kLarge, bytes - done)));
  }
  fence_streamed_stores();
}

}  // namespace

const CpuKernels kKernels{run_step, copy_range};

}  // namespace ep::EP_TARGET
