#include "results.h"

#include <pthread.h>

#include <algorithm>
#include <cstring>

#include "ep4j.h"

namespace ep4j {
namespace {

constexpr size_t kMaxStructBytes = 4096;

thread_local ThreadResults* results = nullptr;

void delete_results(void*) { delete std::exchange(results, nullptr); }

// A thread_local object would be destroyed before the exit handlers run. A key's value is not.
const pthread_key_t results_key = [] {
  pthread_key_t key{};
  pthread_key_create(&key, delete_results);
  return key;
}();

}  // namespace

ThreadResults& thread_results() {
  if (results == nullptr) {
    results = new ThreadResults;
    pthread_setspecific(results_key, results);
  }
  return *results;
}

const ThreadResults* find_thread_results() noexcept { return results; }

size_t valid_struct_size(const void* sized) noexcept {
  const size_t bytes = sized == nullptr ? 0 : *static_cast<const size_t*>(sized);
  return bytes >= sizeof(size_t) && bytes <= kMaxStructBytes && bytes % sizeof(int32_t) == 0 ? bytes : 0;
}

void write_struct(void* to, const void* from, size_t known_bytes) noexcept {
  const size_t bytes = valid_struct_size(to);
  if (bytes == 0) return;
  const size_t shared = std::min(bytes, known_bytes);
  char* start = static_cast<char*>(to);
  std::memcpy(start + sizeof(size_t), static_cast<const char*>(from) + sizeof(size_t), shared - sizeof(size_t));
  std::memset(start + shared, 0, bytes - shared);
}

}  // namespace ep4j

const char* ep4j_error_message(void) {
  const ep4j::ThreadResults* results = ep4j::find_thread_results();
  return results == nullptr ? "" : results->error.message.c_str();
}

const char* ep4j_error_detail(int32_t index, int64_t* value) {
  const ep4j::ThreadResults* results = ep4j::find_thread_results();
  if (results == nullptr || static_cast<size_t>(index) >= results->error.details.size()) return nullptr;
  const auto& [name, number] = results->error.details[static_cast<size_t>(index)];
  if (value != nullptr) *value = number;
  return name.c_str();
}

void ep4j_get_fault(ep4j_fault* fault) {
  ep4j_fault known = {sizeof(known), "", nullptr, 0};
  if (const ep4j::ThreadResults* results = ep4j::find_thread_results()) {
    known.kind = results->error.fault_kind.c_str();
    known.culprits = results->error.culprits.data();
    known.culprit_count = static_cast<int32_t>(results->error.culprits.size());
  }
  ep4j::write_struct(fault, &known, sizeof(known));
}
