// The application's side of NVTX 3. NVTX has no library to link: the application opens the profiler's injection library
// and gives it tables of function pointers to fill in. The interface is declared here, so that the build needs no CUDA
// toolkit.
#include <dlfcn.h>

#include <forward_list>
#include <stdexcept>

#include "host.h"

namespace ep::host {
namespace {

using Function = void (*)();

constexpr uint32_t kVersion = 3;
constexpr uint32_t kCallbacksTable = 1;
constexpr uint32_t kVersionTable = 3;

// The size of each module's table, including its unused first entry. The modules are: none, core, CUDA, OpenCL, the
// CUDA runtime, domains and synchronization. A profiler may fill in any table, so all of them exist.
constexpr unsigned kEntries[] = {0, 16, 9, 15, 7, 16, 7};
constexpr unsigned kModules = sizeof kEntries / sizeof *kEntries;
constexpr unsigned kMaxEntries = 16;
constexpr unsigned kDomainModule = 5;
enum DomainEntry { kMark = 1, kPush = 4, kPop = 5, kCreate = 12 };

// nvtxEventAttributes_t.
struct Attributes {
  Attributes(const char* text, int rank) : payload(rank), message(text) {}

  uint16_t version = kVersion;
  uint16_t size = sizeof(Attributes);
  uint32_t category = 0;
  int32_t color_type = 0;
  uint32_t color = 0;
  int32_t payload_type = 2;  // A signed 64-bit number.
  int32_t reserved = 0;
  int64_t payload;
  int32_t message_type = 1;  // ASCII.
  const char* message;
};
static_assert(sizeof(Attributes) == 48);

Function functions[kModules][kMaxEntries];
Function* tables[kModules][kMaxEntries + 1];
void* domain;

int module_table(unsigned module, Function*** table, unsigned* size) {
  if (module == 0 || module >= kModules) return 0;
  for (unsigned i = 1; i < kEntries[module]; ++i) tables[module][i] = &functions[module][i];
  if (table != nullptr) *table = tables[module];
  if (size != nullptr) *size = kEntries[module];
  return 1;
}

const void* export_table(uint32_t id) {
  static const struct {
    size_t size;
    decltype(&module_table) get;
  } callbacks{sizeof callbacks, module_table};
  static const struct {
    size_t size;
    uint32_t version;
    uint32_t reserved;
    void (*set_tool_version)(uint32_t);
  } version{sizeof version, kVersion, 0, [](uint32_t) {}};
  return id == kCallbacksTable ? &callbacks : id == kVersionTable ? static_cast<const void*>(&version) : nullptr;
}

// Calls the profiler's function for an entry, if the profiler has filled it in.
template <class Result, class... Arguments>
Result call(DomainEntry entry, Arguments... arguments) {
  const Function function = functions[kDomainModule][entry];
  return function == nullptr ? Result() : reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

}  // namespace

void nvtxAttach(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY);
  void* entry = handle == nullptr ? nullptr : dlsym(handle, "InitializeInjectionNvtx2");
  if (entry == nullptr) {
    const char* cause = dlerror();
    throw std::runtime_error(cause != nullptr ? cause : library + " has no entry point");
  }
  if (reinterpret_cast<int (*)(decltype(&export_table))>(entry)(export_table) == 0) {
    throw std::runtime_error(library + " declined to attach");
  }
  domain = call<void*>(kCreate, "ep4j");
}

int64_t nvtxName(const std::string& text) {
  // Never freed: other threads may be in calls while the process exits.
  static auto& names = *new std::forward_list<std::string>;
  return reinterpret_cast<int64_t>(names.emplace_front(text).c_str());
}

void nvtxPush(int64_t name, int rank) {
  const Attributes attributes(reinterpret_cast<const char*>(name), rank);
  call<int>(kPush, domain, &attributes);
}

void nvtxPop() { call<int>(kPop, domain); }

void nvtxMark(const std::string& text, int rank) {
  const Attributes attributes(text.c_str(), rank);
  call<void>(kMark, domain, &attributes);
}

}  // namespace ep::host
