// The builds of the CPU's steps, one for each instruction set.
#pragma once

#include "abi.h"

namespace ep {

struct CpuKernels {
  void (*run)(Kernel kernel, const KernelArgs& step);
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
