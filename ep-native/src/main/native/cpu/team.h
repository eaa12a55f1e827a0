// The CPU's team is one thread: a grid of one block of one warp of one lane. EP_TARGET names the instruction set, which
// keeps each build of the steps in a namespace of its own.
#pragma once

#include <sched.h>
#include <time.h>

#include <cstdint>

#define EP_FN inline
#define EP_MEMBER inline
#define EP_INLINED __attribute__((always_inline)) inline
#define EP_RARE __attribute__((noinline, cold)) inline
#define EP_SHARED
#define EP_UNROLL
#define EP_ROLLED

namespace ep::EP_TARGET {

constexpr int kWarpSize = 1;

// One thread can number tokens by counting. The portable build takes the GPU's way, so that tests on a CPU cover it.
#if defined(__AVX2__)
constexpr bool kNumbersInOrder = true;
#else
constexpr bool kNumbersInOrder = false;
#endif

EP_FN int thread() { return 0; }
EP_FN int threads() { return 1; }
EP_FN int lane() { return 0; }
EP_FN int warp() { return 0; }
EP_FN int warps() { return 1; }
EP_FN int block() { return 0; }
EP_FN int blocks() { return 1; }

EP_FN void sync_block() {}
EP_FN void sync_warp() {}
EP_FN bool block_any(bool value) { return value; }
EP_FN uint32_t warp_vote(bool value) { return value; }
EP_FN uint32_t warp_min(uint32_t value) { return value; }
EP_FN uint32_t warp_first(uint32_t value) { return value; }
EP_FN int64_t warp_last(int64_t value) { return value; }
EP_FN int64_t warp_running_sum(int64_t value) { return value; }

template <class To, class From>
EP_FN To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

EP_FN int count_bits(uint32_t bits) { return __builtin_popcount(bits); }
EP_FN uint32_t low_bits(int count) { return count >= 32 ? ~0u : (1u << count) - 1; }
EP_FN float as_float(uint32_t bits) { return same_bits<float>(bits); }
EP_FN uint32_t as_bits(float value) { return same_bits<uint32_t>(value); }

// These words are the one thread's own.
EP_FN void atomic_or(uint32_t* word, uint32_t bits) { *word |= bits; }
EP_FN void atomic_max(uint32_t* word, uint32_t value) { *word = *word < value ? value : *word; }
EP_FN void atomic_add(uint64_t* word, uint64_t value) { __atomic_store_n(word, *word + value, __ATOMIC_RELAXED); }
EP_FN uint32_t atomic_exchange(uint32_t* word, uint32_t value) {
  return __atomic_exchange_n(word, value, __ATOMIC_RELAXED);
}
EP_FN uint32_t take_next(uint32_t* word, uint32_t count) {
  const uint32_t taken = *word;
  *word = taken + 1 == count ? 0 : taken + 1;
  return taken;
}
EP_FN uint32_t atomic_add_ordered(uint32_t* word, uint32_t value) {
  return __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
}

// Orders earlier non-temporal stores, which a release alone does not.
EP_FN void fence_streamed_stores() {
#if defined(__x86_64__)
  __builtin_ia32_sfence();
#endif
}

template <class T>
EP_FN T load_relaxed(const T* word) {
  return __atomic_load_n(word, __ATOMIC_RELAXED);
}

EP_FN uint64_t load_acquire(const uint64_t* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
EP_FN void store_relaxed(uint64_t* word, uint64_t value) { __atomic_store_n(word, value, __ATOMIC_RELAXED); }

EP_FN void store_release(uint64_t* word, uint64_t value) {
  fence_streamed_stores();
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

// A processor's own prefetchers and caches see to this.
EP_FN void warm_line(const void*) {}
EP_FN void warm(const char*, int64_t) {}
EP_FN void warm_row(const char*, int) {}

EP_FN int64_t now_nanos() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
}

// Pauses between two polls: spins for some microseconds, then lets other threads have the core, then sleeps, for longer
// as the wait goes on. True when it is time to look at the clock.
EP_FN bool back_off(uint32_t attempt) {
  constexpr uint32_t kSpins = 128;
  constexpr uint32_t kYields = 1024;
  if (attempt < kSpins) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
    return false;
  }
  if (attempt < kSpins + kYields) {
    sched_yield();
  } else {
    const long naps = attempt - kSpins - kYields;
    const timespec nap{0, naps < 1000 ? 1000 * naps : 1'000'000};
    nanosleep(&nap, nullptr);
  }
  return true;
}

}  // namespace ep::EP_TARGET
