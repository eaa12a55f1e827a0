#include "nvshmem_native.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "drain_arguments.h"
#include "driver.h"
#include "host_abi.h"

namespace ep::ibgda {
namespace {

using cuda::Handle;

// FUNCTION(result, name, parameters...)
#define EP_EACH_NVSHMEM_FUNCTION(FUNCTION)                                             \
  FUNCTION(void, nvshmemx_vendor_get_version_info, int*, int*, int*)                   \
  FUNCTION(int, nvshmemx_init_status, void)                                            \
  FUNCTION(int, nvshmemx_get_uniqueid, UniqueId*)                                      \
  FUNCTION(int, nvshmemx_set_attr_uniqueid_args, int, int, UniqueId*, InitAttributes*) \
  FUNCTION(int, nvshmemx_hostlib_init_attr, unsigned, InitAttributes*)                 \
  FUNCTION(int, nvshmemx_cumodule_init, Handle)                                        \
  FUNCTION(void*, nvshmem_malloc, size_t)                                              \
  FUNCTION(void, nvshmem_free, void*)                                                  \
  FUNCTION(void*, nvshmem_ptr, const void*, int)

// NVSHMEM is one instance to a process, and so is this.
struct {
#define EP_DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
  EP_EACH_NVSHMEM_FUNCTION(EP_DECLARE)
#undef EP_DECLARE
  int minor_version;
  UniqueId id;
  Handle context;
  Handle drain;
  Handle inspect;
} the;

template <class T>
T* at(int64_t address) {
  return reinterpret_cast<T*>(address);
}

void check(int status, const std::string& call) {
  if (status != 0) throw std::runtime_error(call + " returned " + std::to_string(status));
}

#define EP_NVSHMEM(name, ...) check(the.name(__VA_ARGS__), #name)

// Leaves the thread's current context as it found it.
void launch(Handle kernel, int threads, void* argument, int64_t stream) {
  EP_CUDA(cuCtxPushCurrent, the.context);
  const cuda::Result result =
      cuda::driver().cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, at<void>(stream), &argument, nullptr);
  Handle popped;
  cuda::driver().cuCtxPopCurrent(&popped);
  cuda::check(result, "cuLaunchKernel");
}

}  // namespace

std::string load(const std::string& path) {
  // Global, for the plugins that it loads.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) throw std::runtime_error(dlerror());
#define EP_RESOLVE(result, name, ...)                                     \
  the.name = reinterpret_cast<decltype(the.name)>(dlsym(library, #name)); \
  if (the.name == nullptr) throw std::runtime_error(path + " lacks " #name);
  EP_EACH_NVSHMEM_FUNCTION(EP_RESOLVE)
#undef EP_RESOLVE
  int major, patch;
  the.nvshmemx_vendor_get_version_info(&major, &the.minor_version, &patch);
  return std::to_string(major) + "." + std::to_string(the.minor_version) + "." + std::to_string(patch);
}

bool isStarted() { return the.nvshmemx_init_status() != 0; }

int computeCapability(int ordinal) {
  constexpr int kMajor = 75, kMinor = 76;
  int device, major, minor;
  EP_CUDA(cuDeviceGet, &device, ordinal);
  EP_CUDA(cuDeviceGetAttribute, &major, kMajor, device);
  EP_CUDA(cuDeviceGetAttribute, &minor, kMinor, device);
  return major * 10 + minor;
}

void setVariable(const std::string& name, const std::string& value) { setenv(name.c_str(), value.c_str(), true); }

void uniqueId(signed char* out) {
  UniqueId id;
  EP_NVSHMEM(nvshmemx_get_uniqueid, &id);
  std::memcpy(out, &id, sizeof id);
}

void start(int ordinal, int rank, int ranks, const signed char* id, const signed char* module) {
  int device;
  EP_CUDA(cuDeviceGet, &device, ordinal);
  EP_CUDA(cuDevicePrimaryCtxRetain, &the.context, device);
  // For good: this thread is NVSHMEM's own.
  EP_CUDA(cuCtxPushCurrent, the.context);
  std::memcpy(static_cast<void*>(&the.id), id, sizeof the.id);
  InitAttributes attributes(the.minor_version);
  EP_NVSHMEM(nvshmemx_set_attr_uniqueid_args, rank, ranks, &the.id, &attributes);
  EP_NVSHMEM(nvshmemx_hostlib_init_attr, kInitWithUniqueId, &attributes);
  Handle loaded;
  EP_CUDA(cuModuleLoadData, &loaded, module);
  EP_NVSHMEM(nvshmemx_cumodule_init, loaded);
  EP_CUDA(cuModuleGetFunction, &the.drain, loaded, "ep_drain");
  EP_CUDA(cuModuleGetFunction, &the.inspect, loaded, "ep_inspect");
}

void inspect(int64_t report, int64_t stream) { launch(the.inspect, 1, &report, stream); }

int64_t allocate(int64_t bytes) { return reinterpret_cast<int64_t>(the.nvshmem_malloc(bytes)); }

void release(int64_t address) { the.nvshmem_free(at<void>(address)); }

int64_t peerAddress(int64_t address, int peer) {
  return reinterpret_cast<int64_t>(the.nvshmem_ptr(at<void>(address), peer));
}

void drain(int64_t outbox, int entries, int64_t staging, int64_t fault, int64_t host_fault, int64_t timeout_nanos,
           bool complete, int64_t stream) {
  using Word = unsigned long long;
  Drain arguments{at<char>(outbox), at<char>(staging), at<Word>(fault), at<Word>(host_fault),
                  timeout_nanos,    entries,           complete};
  launch(the.drain, kDrainThreads, &arguments, stream);
}

}  // namespace ep::ibgda
