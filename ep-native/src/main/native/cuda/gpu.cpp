#include "gpu.h"

#include <memory>

#include "../kernels/step_list.h"
#include "context.h"
#include "launch_shape.h"

namespace ep::cuda {
namespace {

int device_at(int ordinal) {
  int device;
  EP_CUDA(cuDeviceGet, &device, ordinal);
  return device;
}

}  // namespace

int device_count() {
  int count;
  EP_CUDA(cuDeviceGetCount, &count);
  return count;
}

int driver_version() {
  int version;
  EP_CUDA(cuDriverGetVersion, &version);
  return version;
}

int connections() { return driver().connections; }

int attribute(int ordinal, int which) {
  int value;
  EP_CUDA(cuDeviceGetAttribute, &value, which, device_at(ordinal));
  return value;
}

std::string device_name(int ordinal) {
  char name[256] = {};
  EP_CUDA(cuDeviceGetName, name, sizeof name - 1, device_at(ordinal));
  return name;
}

int64_t open(int ordinal, const signed char* fatbin) {
  auto gpu = std::make_unique<Gpu>();
  gpu->device = device_at(ordinal);
  EP_CUDA(cuDevicePrimaryCtxRetain, &gpu->context, gpu->device);
  const Current current(reinterpret_cast<int64_t>(gpu.get()));
  Handle module;
  EP_CUDA(cuModuleLoadData, &module, fatbin);
  // Getting a function loads it. Left to its first launch, that could wait behind a kernel that waits for it.
  const auto load = [&](Kernel kernel, const char* name) {
    constexpr int kMaxDynamicSharedBytes = 8;
    Handle& function = gpu->functions[static_cast<int>(kernel)];
    EP_CUDA(cuModuleGetFunction, &function, module, name);
    EP_CUDA(cuFuncSetAttribute, function, kMaxDynamicSharedBytes, shared_bytes(kernel));
  };
#define EP_LOAD(kernel, name, Argument, call) load(Kernel::kernel, "ep_" #name);
  EP_EACH_STEP(EP_LOAD)
  return reinterpret_cast<int64_t>(gpu.release());
}

void launch(int64_t gpu, int kernel, int64_t step, int blocks, int64_t stream) {
  const Current current(gpu);
  void* arguments[] = {reinterpret_cast<void*>(step)};
  const Kernel which = static_cast<Kernel>(kernel);
  EP_CUDA(cuLaunchKernel, current->functions[kernel], blocks, 1, 1,
          block_threads(which, *reinterpret_cast<const KernelArgs*>(step)), 1, 1, shared_bytes(which), handle(stream),
          arguments, nullptr);
}

void await_device(int64_t gpu) {
  const Current current(gpu);
  check(driver().cuCtxSynchronize(), "cuCtxSynchronize");
}

}  // namespace ep::cuda
