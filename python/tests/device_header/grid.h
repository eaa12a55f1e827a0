// Runs a test's kernel on a GPU if nvcc compiles this file, and otherwise on threads of the CPU.
#pragma once

#include <ep4j.h>
#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <ep4j_device.cuh>
#include <thread>
#include <type_traits>
#include <vector>

#define REQUIRE(condition, ...)                          \
  do {                                                   \
    if (!(condition)) {                                  \
      std::printf("FAILED %s:%d: ", __FILE__, __LINE__); \
      std::printf(__VA_ARGS__);                          \
      std::printf("\n");                                 \
      std::fflush(stdout);                               \
      std::_Exit(1);                                     \
    }                                                    \
  } while (false)

#ifdef __CUDACC__
#define KERNEL __device__
#define CUDA(call)                                                             \
  do {                                                                         \
    const cudaError_t error = (call);                                          \
    REQUIRE(error == cudaSuccess, "%s: %s", #call, cudaGetErrorString(error)); \
  } while (false)
using Count = cuda::atomic<int, cuda::thread_scope_device>;
#else
#define KERNEL
using Count = std::atomic<int>;
#endif

// What a rank's kernels have done so far. A unit is one instance of a kernel's scope.
struct Tally {
  Count failed_units, wrong_bytes, arrived_units, rounds;
};

// The argument of a kernel's body.
struct Unit {
  ep4j_channels* channels;
  Tally* tally;
  int index, count;
};

#ifdef __CUDACC__

using Warp = ep4j::Warp;
using Block = ep4j::Block;

// A block has three dimensions, and 100 threads, so that its last warp has four.
constexpr int kBlocks = 4, kBlockThreads = 100;

template <class Scope>
constexpr int kScopeThreads = std::is_same_v<Scope, Block>  ? kBlockThreads
                              : std::is_same_v<Scope, Warp> ? 32
                                                            : 1;
template <class Scope>
constexpr int kUnitsPerBlock = (kBlockThreads + kScopeThreads<Scope> - 1) / kScopeThreads<Scope>;
template <class Scope>
constexpr int kUnits = kBlocks* kUnitsPerBlock<Scope>;

template <class Scope, class Body>
__global__ void run_body(Body body, ep4j_channels* channels, Tally* tally) {
  const int index = blockIdx.x * kUnitsPerBlock<Scope> + Block::index() / kScopeThreads<Scope>;
  if (!body.template run<Scope>({channels, tally, index, kUnits<Scope>}) && Scope::index() == 0) ++tally->failed_units;
}

// One rank's stream. Create it while no kernel is running, because an allocation can wait for the whole GPU.
class Grid {
 public:
  static constexpr const char* kDevice = "device=cuda";

  Grid() {
    CUDA(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    CUDA(cudaMalloc(&tally_, sizeof(Tally)));
    CUDA(cudaMallocHost(&copy_, sizeof(Tally)));
  }

  void* stream() const { return stream_; }

  void reset() { CUDA(cudaMemsetAsync(tally_, 0, sizeof(Tally), stream_)); }

  template <class Scope, class Body>
  void launch(ep4j_channels* channels, Body body) {
    run_body<Scope><<<kBlocks, dim3(5, 5, 4), 0, stream_>>>(body, channels, tally_);
    CUDA(cudaGetLastError());
  }

  // Captures a kernel in a graph, and replays that. All ranks are ready before any rank's kernel starts to wait.
  template <class Scope, class Body, class Barrier>
  void replay(ep4j_channels* channels, Body body, int times, Barrier barrier) {
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    CUDA(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
    launch<Scope>(channels, body);
    CUDA(cudaStreamEndCapture(stream_, &graph));
    CUDA(cudaGraphInstantiate(&instance, graph, 0));
    CUDA(cudaGraphUpload(instance, stream_));
    finish();
    barrier();
    for (int i = 0; i < times; ++i) CUDA(cudaGraphLaunch(instance, stream_));
    finish();
    barrier();
    CUDA(cudaGraphExecDestroy(instance));
    CUDA(cudaGraphDestroy(graph));
    barrier();
  }

  // The copy starts only once the stream is idle, so that it does not hold a copy engine that another rank needs.
  const Tally& finish() {
    CUDA(cudaStreamSynchronize(stream_));
    CUDA(cudaMemcpyAsync(copy_, tally_, sizeof(Tally), cudaMemcpyDeviceToHost, stream_));
    CUDA(cudaStreamSynchronize(stream_));
    return *copy_;
  }

 private:
  cudaStream_t stream_;
  Tally *tally_, *copy_;
};

#else

// The header's own Warp and Block have one thread on the CPU. This scope has several, as they do on a GPU.
template <int kThreads>
struct Team {
  struct Shared {
    Shared() { pthread_barrier_init(&barrier, nullptr, kThreads); }
    pthread_barrier_t barrier;
    bool values[kThreads];
  };
  static inline thread_local Shared* shared;
  static inline thread_local int thread;

  static int index() { return thread; }
  static int size() { return kThreads; }
  static bool all(bool value) {
    shared->values[thread] = value;
    pthread_barrier_wait(&shared->barrier);
    for (bool other : shared->values) value &= other;
    pthread_barrier_wait(&shared->barrier);
    return value;
  }
};

using Warp = Team<2>;
using Block = Team<3>;

template <class Scope>
constexpr int kUnits = std::is_same_v<Scope, ep4j::Thread> ? 24 : 4;

class Grid {
 public:
  static constexpr const char* kDevice = "device=cpu";

  void* stream() const { return nullptr; }

  void reset() { tally_.failed_units = tally_.wrong_bytes = tally_.arrived_units = tally_.rounds = 0; }

  // Returns once the kernel has ended, as the library's own calls do on the CPU.
  template <class Scope, class Body>
  void launch(ep4j_channels* channels, Body body) {
    constexpr bool kIsTeam = !std::is_same_v<Scope, ep4j::Thread>;
    std::vector<typename std::conditional_t<kIsTeam, Scope, Team<1>>::Shared> teams(kUnits<Scope>);
    std::vector<std::thread> threads;
    for (int i = 0; i < kUnits<Scope> * Scope::size(); ++i) {
      threads.emplace_back([&, i] {
        const int index = i / Scope::size();
        if constexpr (kIsTeam) Scope::shared = &teams[index], Scope::thread = i % Scope::size();
        if (!body.template run<Scope>({channels, &tally_, index, kUnits<Scope>}) && Scope::index() == 0)
          ++tally_.failed_units;
      });
    }
    for (std::thread& thread : threads) thread.join();
  }

  template <class Scope, class Body, class Barrier>
  void replay(ep4j_channels* channels, Body body, int times, Barrier) {
    for (int i = 0; i < times; ++i) launch<Scope>(channels, body);
  }

  const Tally& finish() { return tally_; }

 private:
  Tally tally_;
};

#endif
