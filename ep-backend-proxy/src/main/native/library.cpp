#include "library.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace ep4j::ucx {
namespace {

struct Variable {
  const char* name;
  const char* value;
  bool forced;
};

constexpr Variable kEnvironment[] = {
    // The JVM takes SIGSEGV in normal running, and SIGHUP to shut down.
    {"UCX_ERROR_SIGNALS", "", true},
    {"UCX_DEBUG_SIGNO", "0", true},
    // The hooks patch mmap and malloc under running threads. They serve caches that one registration has no use for.
    {"UCX_MEM_EVENTS", "no", true},
    {"UCX_MEM_MMAP_HOOK_MODE", "none", true},
    {"UCX_MEM_MALLOC_HOOKS", "no", true},
    {"UCX_MEM_MALLOC_RELOC", "no", true},
    {"UCX_MEM_CUDA_HOOK_MODE", "none", true},
    {"UCX_MEMTYPE_CACHE", "no", true},
    // Standard output is the application's.
    {"UCX_LOG_FILE", "stderr", false},
    // Which of the above a UCX knows depends on its version and build.
    {"UCX_WARN_UNUSED_ENV_VARS", "no", false},
};

void* resolve(void* handle, const char* name) {
  void* function = dlsym(handle, name);
  if (function == nullptr) {
    throw std::runtime_error(std::string("this machine's UCX has no ") + name);
  }
  return function;
}

Library load() {
  for (const Variable& variable : kEnvironment) {
    setenv(variable.name, variable.value, variable.forced);
  }
  // Never closed: UCX keeps threads and exit handlers.
  void* handle = dlopen("libucp.so.0", RTLD_NOW);
  if (handle == nullptr) {
    throw std::runtime_error(dlerror());
  }
  Library loaded;
#define EP4J_UCX_RESOLVE(name) loaded.name = reinterpret_cast<decltype(loaded.name)>(resolve(handle, #name));
  EP4J_UCX_FUNCTIONS(EP4J_UCX_RESOLVE)
#undef EP4J_UCX_RESOLVE
  return loaded;
}

}  // namespace

const Library& library() {
  static const Library loaded = load();
  return loaded;
}

void check(ucs_status_t status, const char* what) {
  if (status != UCS_OK) {
    throw std::runtime_error(std::string("UCX could not ") + what + ": " + library().ucs_status_string(status));
  }
}

}  // namespace ep4j::ucx
