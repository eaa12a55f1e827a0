#include "host.h"

namespace ep::host {
namespace {

// Release: publishes the caller's last use of the memory. Pairs with the acquire that reads the flag in
// DlManagedTensor.java.
void set_flag(void* after_flag) { __atomic_store_n(static_cast<int64_t*>(after_flag) - 1, 1, __ATOMIC_RELEASE); }

}  // namespace

void call(int64_t function, int64_t argument) {
  reinterpret_cast<void (*)(void*)>(function)(reinterpret_cast<void*>(argument));
}

int64_t flagSetter() { return reinterpret_cast<int64_t>(&set_flag); }

}  // namespace ep::host
