// What a call leaves for its caller: structs, text, arrays and the thread's last error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace ep4j {

// The text and arrays of one call. An element's bytes never move.
using Returned = std::vector<std::vector<char>>;

struct Error {
  std::string message;
  std::vector<std::pair<std::string, int64_t>> details;
  std::string fault_kind;
  std::vector<int32_t> culprits;
};

struct ThreadResults {
  Returned returned;
  Error error;
};

// These last until the thread ends. The main thread's also outlast its exit handlers, which may call ep4j.
ThreadResults& thread_results();

// Returns null if the thread has no results yet.
const ThreadResults* find_thread_results() noexcept;

// Returns the struct_size at the start of a struct, or 0 if the struct is null or no release could have that size.
size_t valid_struct_size(const void* sized) noexcept;

// Fills the caller's struct, but for its struct_size, from one of this release's size. Later fields become zero.
void write_struct(void* to, const void* from, size_t known_bytes) noexcept;

}  // namespace ep4j
