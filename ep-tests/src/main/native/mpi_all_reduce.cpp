// MPI_Allreduce of FP32, timed as `ep bench --op all-reduce` times its own. tools/bench-mpi runs it.
//
// It times STEPS batches. A batch is a series of calls, back to back, on the same two buffers on huge pages.
//
// Usage: mpi_all_reduce BYTES STEPS WARM_UP
#include "mpi_bench.h"

namespace {

constexpr double kStepMicros = 25'000;
constexpr int kMostCalls = 1 << 20;

// Small whole numbers, whose sums are exact.
float value_of(int rank, int index) { return static_cast<float>((31 * rank + index) % 251); }

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const auto [bytes, steps, warm_up] = numbers<3>(argc, argv, "give BYTES STEPS WARM_UP, each 1 or more");
  if (bytes % sizeof(float) != 0) {
    die("BYTES must be a multiple of 4");
  }
  int rank, ranks;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int count = bytes / sizeof(float);
  float* input = allocate<float>(count);
  float* output = allocate<float>(count);
  int calls = 1;
  const auto step = [&] {
    for (int call = 0; call < calls; call++) {
      MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    }
  };
  for (int done = 0; done < warm_up;) {
    if (time_micros(step) < kStepMicros && calls < kMostCalls) {
      calls *= 2;
    } else {
      done++;
    }
  }
  for (int i = 0; i < count; i++) {
    input[i] = value_of(rank, i);
  }
  std::vector<double> times(steps);
  std::generate(times.begin(), times.end(), [&] { return time_micros(step) / calls; });
  for (int i = 0; i < count; i++) {
    float sum = 0;
    for (int peer = 0; peer < ranks; peer++) {
      sum += value_of(peer, i);
    }
    if (output[i] != sum) {
      die("a sum is wrong");
    }
  }
  if (rank == 0) {
    std::printf("{\"time_us\": %.3f}\n", median_after(times, 0));
  }
  MPI_Finalize();
}
