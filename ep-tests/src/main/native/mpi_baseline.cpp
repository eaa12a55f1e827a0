// Dispatch and combine as an MPI user would write them well: pack, MPI_Alltoallv, reduce. tools/bench-mpi runs it.
//
// It does the work that `ep bench` times, in layout token with BF16 rows, and is timed the same way. A token travels
// once to each rank; a rank's own rows bypass MPI; buffers are made once, on huge pages; rows that are not read again
// soon are written with non-temporal stores; and sums are in FP32, vectorized. Built with -DPLAIN, it packs
// every row with memcpy, sends its own through MPI too, and uses ordinary stores.
//
// Usage: mpi_baseline TOKENS HIDDEN EXPERTS TOP_K STEPS WARM_UP
#include <cstdint>
#include <numeric>
#include <random>

#include "mpi_bench.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace {

#ifdef PLAIN
constexpr bool kTuned = false;
#else
constexpr bool kTuned = true;
#endif

using Bf16 = uint16_t;

float as_float(uint32_t bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Returns the float's bits, rounded to nearest even in their upper half.
uint32_t rounded(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits + 0x7fff + ((bits >> 16) & 1);
}

// Small whole numbers, whose sums are exact.
Bf16 value_of(int rank, int token, int element, int times = 1) {
  return rounded(static_cast<float>(times * ((rank + 3 * token + element) % 4))) >> 16;
}

void stream(void* to, const void* from, size_t bytes) {
#if defined(__AVX2__) && !defined(PLAIN)
  for (size_t i = 0; i < bytes / sizeof(__m256i); i++) {
    _mm256_stream_si256(static_cast<__m256i*>(to) + i, _mm256_loadu_si256(static_cast<const __m256i*>(from) + i));
  }
#else
  std::memcpy(to, from, bytes);
#endif
}

void finish_streaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

// Sums rows in one pass over all of them, two elements to a word.
void sum_rows(Bf16* to, const std::vector<const Bf16*>& rows, int hidden) {
  using Words = uint32_t __attribute__((vector_size(32)));
  using Floats = float __attribute__((vector_size(32)));
  for (int at = 0; at < hidden; at += sizeof(Words) / sizeof(Bf16)) {
    Floats even{}, odd{};
    for (const Bf16* row : rows) {
      Words words;
      std::memcpy(&words, row + at, sizeof words);
      __builtin_prefetch(row + at + 512);
      even += reinterpret_cast<Floats>(words << 16);
      odd += reinterpret_cast<Floats>(words & 0xffff0000);
    }
    const Words low = reinterpret_cast<Words>(even), high = reinterpret_cast<Words>(odd);
    const Words sum = ((low + 0x7fff + ((low >> 16) & 1)) >> 16) | ((high + 0x7fff + ((high >> 16) & 1)) & 0xffff0000);
    stream(to + at, &sum, sizeof sum);
  }
}

class Layer {
 public:
  Layer(int tokens, int hidden, int experts, int top_k)
      : tokens_(tokens), hidden_(hidden), experts_(experts), top_k_(top_k), choices_(tokens * top_k) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks_);
    MPI_Type_contiguous(hidden * sizeof(Bf16), MPI_BYTE, &row_type_);
    MPI_Type_commit(&row_type_);
    MPI_Type_contiguous(top_k * sizeof(Choice), MPI_BYTE, &choices_type_);
    MPI_Type_commit(&choices_type_);
    const size_t max_rows = static_cast<size_t>(tokens) * ranks_;
    for (Bf16** rows : {&input_, &result_}) {
      *rows = allocate<Bf16>(static_cast<size_t>(tokens) * hidden);
    }
    for (Bf16** rows : {&packed_, &received_, &outputs_}) {
      *rows = allocate<Bf16>(max_rows * hidden);
    }
    packed_choices_.resize(max_rows * top_k);
    received_choices_.resize(max_rows * top_k);
    positions_.resize(max_rows);
    for (std::vector<int>* each : {&sent_, &sent_at_, &got_, &got_at_}) {
      each->resize(ranks_);
    }
    make_inputs();
  }

  void dispatch() {
    route();
    MPI_Alltoall(sent_.data(), 1, MPI_INT, got_.data(), 1, MPI_INT, MPI_COMM_WORLD);
    std::exclusive_scan(sent_.begin(), sent_.end(), sent_at_.begin(), 0);
    std::exclusive_scan(got_.begin(), got_.end(), got_at_.begin(), 0);
    received_rows_ = got_at_.back() + got_.back();
    for (int token = 0; token < tokens_; token++) {
      for (int peer = 0; peer < ranks_; peer++) {
        if (const int position = positions_[token * ranks_ + peer]; position >= 0) {
          const bool own = kTuned && peer == rank_;
          const size_t at = (own ? got_at_ : sent_at_)[peer] + position;
          stream(row(own ? received_ : packed_, at), row(input_, token), hidden_ * sizeof(Bf16));
          std::copy_n(&choices_[token * top_k_], top_k_, &(own ? received_choices_ : packed_choices_)[at * top_k_]);
        }
      }
    }
    finish_streaming();
    if (kTuned) sent_[rank_] = got_[rank_] = 0;
    MPI_Alltoallv(packed_choices_.data(), sent_.data(), sent_at_.data(), choices_type_, received_choices_.data(),
                  got_.data(), got_at_.data(), choices_type_, MPI_COMM_WORLD);
    MPI_Alltoallv(packed_, sent_.data(), sent_at_.data(), row_type_, received_, got_.data(), got_at_.data(), row_type_,
                  MPI_COMM_WORLD);
  }

  // Each expert returns its row.
  void run_experts() { std::memcpy(outputs_, received_, sizeof(Bf16) * received_rows_ * hidden_); }

  void combine() {
    MPI_Alltoallv(outputs_, got_.data(), got_at_.data(), row_type_, packed_, sent_.data(), sent_at_.data(), row_type_,
                  MPI_COMM_WORLD);
    for (int token = 0; token < tokens_; token++) {
      terms_.clear();
      for (int peer = 0; peer < ranks_; peer++) {
        if (const int position = positions_[token * ranks_ + peer]; position >= 0) {
          terms_.push_back(kTuned && peer == rank_ ? row(outputs_, got_at_[peer] + position)
                                                   : row(packed_, sent_at_[peer] + position));
        }
      }
      sum_rows(row(result_, token), terms_, hidden_);
    }
    finish_streaming();
  }

  void check() const {
    for (int token = 0; token < tokens_; token++) {
      const int* places = &positions_[token * ranks_];
      const int owners = std::count_if(places, places + ranks_, [](int position) { return position >= 0; });
      for (int element = 0; element < hidden_; element++) {
        if (as_float(row(result_, token)[element] << 16) != as_float(value_of(rank_, token, element, owners) << 16)) {
          die("a combined token is wrong");
        }
      }
    }
  }

 private:
  struct Choice {
    int32_t expert;
    float weight;
  };

  Bf16* row(Bf16* rows, size_t index) const { return rows + index * hidden_; }

  void make_inputs() {
    std::mt19937 random(rank_);
    std::vector<int> experts(experts_);
    std::iota(experts.begin(), experts.end(), 0);
    for (int token = 0; token < tokens_; token++) {
      std::shuffle(experts.begin(), experts.end(), random);
      for (int choice = 0; choice < top_k_; choice++) {
        choices_[token * top_k_ + choice] = {experts[choice], 1.0f / top_k_};
      }
      for (int element = 0; element < hidden_; element++) {
        row(input_, token)[element] = value_of(rank_, token, element);
      }
    }
  }

  void route() {
    std::fill(positions_.begin(), positions_.end(), -1);
    std::fill(sent_.begin(), sent_.end(), 0);
    for (int choice = 0; choice < tokens_ * top_k_; choice++) {
      const int owner = static_cast<int64_t>(choices_[choice].expert) * ranks_ / experts_;
      if (int& position = positions_[choice / top_k_ * ranks_ + owner]; position < 0) {
        position = sent_[owner]++;
      }
    }
  }

  const int tokens_, hidden_, experts_, top_k_;
  int rank_, ranks_, received_rows_ = 0;
  MPI_Datatype row_type_, choices_type_;
  Bf16 *input_, *packed_, *received_, *outputs_, *result_;
  std::vector<Choice> choices_, packed_choices_, received_choices_;
  std::vector<int> positions_;  // by token and rank: the token's position among those for that rank, or -1
  std::vector<int> sent_, sent_at_, got_, got_at_;
  std::vector<const Bf16*> terms_;
};

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const auto [tokens, hidden, experts, top_k, steps, warm_up] =
      numbers<6>(argc, argv, "give TOKENS HIDDEN EXPERTS TOP_K STEPS WARM_UP, each 1 or more");
  if (hidden % 16 != 0 || top_k > experts) {
    die("HIDDEN must be a multiple of 16, and TOP_K at most EXPERTS");
  }
  Layer layer(tokens, hidden, experts, top_k);
  std::vector<double> dispatches, combines;
  for (int step = 0; step < warm_up + steps; step++) {
    dispatches.push_back(time_micros([&] { layer.dispatch(); }));
    layer.run_experts();
    combines.push_back(time_micros([&] { layer.combine(); }));
  }
  layer.check();
  int rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) {
    std::printf("{\"dispatch_us\": %.1f, \"combine_us\": %.1f}\n", median_after(dispatches, warm_up),
                median_after(combines, warm_up));
  }
  MPI_Finalize();
}
