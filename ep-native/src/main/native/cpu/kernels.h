// The entry points of the CPU's kernels, with one build for each instruction set.
#pragma once

#include "abi.h"

namespace ep {

struct CpuKernels {
  void (*run)(Kernel kernel, const void* args);
  void (*copy)(char* to, const char* from, int64_t bytes);
};

namespace portable {
extern const CpuKernels kKernels;
}
#if defined(__x86_64__)
namespace avx2 {
extern const CpuKernels kKernels;
}
namespace avx512 {
extern const CpuKernels kKernels;
}
#endif

}  // namespace ep
