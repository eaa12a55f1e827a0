// An open GPU, and the scope in which its context is current.
#pragma once

#include "abi.h"
#include "driver.h"

namespace ep::cuda {

constexpr int kKernels = static_cast<int>(Kernel::kChannelWait) + 1;

struct Gpu {
  int device;
  Handle context;
  Handle functions[kKernels];
};

inline Handle handle(int64_t value) { return reinterpret_cast<Handle>(value); }

class Current {
 public:
  explicit Current(int64_t gpu) : gpu_(*reinterpret_cast<const Gpu*>(gpu)) {
    Handle current = nullptr;
    EP_CUDA(cuCtxGetCurrent, &current);
    pushed_ = current != gpu_.context;
    if (pushed_) EP_CUDA(cuCtxPushCurrent, gpu_.context);
  }

  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;

  ~Current() {
    Handle popped;
    if (pushed_) driver().cuCtxPopCurrent(&popped);
  }

  const Gpu* operator->() const { return &gpu_; }

 private:
  const Gpu& gpu_;
  bool pushed_;
};

}  // namespace ep::cuda
