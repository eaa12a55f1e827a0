// What the Open MPI baselines share: arguments, buffers, and timing as `ep bench` does it.
#pragma once

#include <mpi.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

[[noreturn]] inline void die(const char* message) {
  std::fprintf(stderr, "MPI baseline: %s\n", message);
  MPI_Abort(MPI_COMM_WORLD, 1);
  std::abort();
}

// Returns the program's arguments, which must be kCount numbers of 1 or more.
template <int kCount>
std::array<int, kCount> numbers(int argc, char** argv, const char* usage) {
  std::array<int, kCount> values;
  for (int i = 0; i < kCount; i++) {
    if (argc != kCount + 1 || (values[i] = std::atoi(argv[i + 1])) < 1) {
      die(usage);
    }
  }
  return values;
}

// Lives until the process ends.
template <typename T>
T* allocate(size_t count) {
  constexpr size_t kHugePage = 2 << 20;
  const size_t bytes = (count * sizeof(T) / kHugePage + 1) * kHugePage;
  void* memory = std::aligned_alloc(kHugePage, bytes);
  if (memory == nullptr) {
    die("out of memory; use a smaller size");
  }
  madvise(memory, bytes, MADV_HUGEPAGE);
  return static_cast<T*>(std::memset(memory, 0, bytes));
}

inline double now_micros() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Returns the time from the first rank's start to the last rank's end. The ranks share one host's clock.
template <typename Phase>
double time_micros(Phase phase) {
  MPI_Barrier(MPI_COMM_WORLD);
  double marks[2] = {-now_micros()};
  phase();
  marks[1] = now_micros();
  MPI_Allreduce(MPI_IN_PLACE, marks, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return marks[1] + marks[0];
}

inline double median_after(std::vector<double> times, int warm_up) {
  std::sort(times.begin() + warm_up, times.end());
  return times[(warm_up + times.size()) / 2];
}
