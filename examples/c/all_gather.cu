// An all-gather inside one CUDA kernel. The kernel is the same whether a peer is on this host or on another.
// docs/kernels.md explains the calls.
//
//   nvcc -std=c++17 -arch=native -I$BUNDLE/include all_gather.cu -L$BUNDLE/lib -lep4j -o all_gather
//   LD_LIBRARY_PATH=$BUNDLE/lib mpirun -n 2 ./all_gather
#include <ep4j.h>

#include <cstdio>
#include <cstdlib>
#include <ep4j_device.cuh>
#include <vector>

constexpr int kValues = 100'003;  // Each rank contributes this many floats.
constexpr int64_t kPartBytes = kValues * sizeof(float);
constexpr int kMaxRanks = 64;

// Block p exchanges parts with rank p. The window has a part for each rank, and this rank's own part is the source.
__global__ void all_gather(ep4j_channels* channels, float* gathered) {
  using ep4j::Block;
  const int peer = blockIdx.x;
  const int64_t own = channels->rank * kPartBytes;
  const bool arrived = ep4j::put<Block>(channels, peer, own, own, kPartBytes) && ep4j::signal<Block>(channels, peer) &&
                       ep4j::wait<Block>(channels, peer);
  if (!arrived) return;  // The group has failed, and ep4j_check will say why.

  const float* part = reinterpret_cast<const float*>(channels->window + peer * kPartBytes);
  for (int i = threadIdx.x; i < kValues; i += blockDim.x) gathered[peer * kValues + i] = part[i];
  // The next kernel on the stream may then overwrite this rank's part.
  ep4j::flush<Block>(channels, peer);
}

__host__ __device__ float value_of(int rank, int i) { return static_cast<float>(rank * kValues + i); }

__global__ void write_own_part(ep4j_channels* channels) {
  float* part = reinterpret_cast<float*>(channels->window + channels->rank * kPartBytes);
  for (int i = threadIdx.x; i < kValues; i += blockDim.x) part[i] = value_of(channels->rank, i);
}

static void fail(const char* message) {
  std::fprintf(stderr, "%s\n", message);
  std::exit(1);
}

static void check(ep4j_status status) {
  if (status != EP4J_OK) fail(ep4j_error_message());
}

static void check(cudaError_t error) {
  if (error != cudaSuccess) fail(cudaGetErrorString(error));
}

int main() {
  ep4j_spec spec{};
  spec.struct_size = sizeof spec;
  spec.channel_bytes = kMaxRanks * kPartBytes;
  spec.kernel_channels = 1;
  const char* const config[] = {"device=cuda", nullptr};
  ep4j_options options{};
  options.struct_size = sizeof options;
  options.config = config;
  ep4j_group* group;
  check(ep4j_open(&spec, &options, &group));

  ep4j_info info{};
  info.struct_size = sizeof info;
  check(ep4j_get_info(group, nullptr, &info));
  if (info.ranks > kMaxRanks) fail("the window has too few parts for this many ranks; raise kMaxRanks");
  ep4j_channels* channels;
  check(ep4j_get_channels(group, &channels));

  float* gathered;
  check(cudaSetDevice(info.device));
  check(cudaMalloc(&gathered, info.ranks * kPartBytes));
  write_own_part<<<1, 512>>>(channels);
  all_gather<<<info.ranks, 512>>>(channels, gathered);
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
  check(ep4j_check(group));

  std::vector<float> result(info.ranks * kValues);
  check(cudaMemcpy(result.data(), gathered, info.ranks * kPartBytes, cudaMemcpyDeviceToHost));
  for (int i = 0; i < info.ranks * kValues; ++i) {
    if (result[i] != value_of(i / kValues, i % kValues)) fail("a gathered value is wrong");
  }
  ep4j_plan plan{};
  plan.struct_size = sizeof plan;
  check(ep4j_get_plan(group, &plan));
  std::printf("rank %d gathered the parts of %d ranks (%s)\n", info.rank, info.ranks, plan.summary);
  check(cudaFree(gathered));
  check(ep4j_free(group));
}
