// The types in which the phases describe work to a device's row loops.
#pragma once

#include "abi.h"

// Marks a condition that is false in a plain, accepted call, so that the compiler moves its code out of the way. A
// short call is sensitive to that, because each jump to code that is not cached costs a trip to DRAM.
#define EP_RARE(condition) __builtin_expect(static_cast<bool>(condition), 0)

namespace ep::EP_TARGET {

// A packed 32-bit word holds the UE8M0 scales of this many scale blocks.
constexpr int kScalesPerWord = 4;
// Rows are divided between warps in units of this many elements, so that no two warps write the same word of scales.
constexpr int kUnitElements = kScalesPerWord * kScaleBlock;

// A range of elements in a row. It starts at a multiple of kUnitElements.
struct Span {
  int begin;
  int end;
};

// Whether written bytes will be read soon enough to be worth keeping in cache. A hint affects only speed.
enum class CacheHint : int16_t { kKeep, kBypass };

// Where to store a row and its scales: in a final row, or in a record.
struct Target {
  char* row;
  char* scales;
  uint32_t scale_word_pitch;  // The bytes from one word of scales to the next.
  CacheHint hint;
  int16_t k;  // For a final row, the top-k position of its choice. For a record, kRecordTarget.
};

constexpr int16_t kRecordTarget = -1;
EP_FN bool is_record(const Target& target) { return target.k == kRecordTarget; }

EP_FN Target unscaled_target(char* row, CacheHint hint) { return {row, nullptr, 0, hint, 0}; }

struct TargetList {
  const Target* list;
  int count;
};

// One row of a weighted sum.
struct SumOperand {
  const char* row;
  float weight;
  bool in_own_island;  // Only GENERAL_COMBINE sets and reads this.

  SumOperand() = default;
  EP_FN SumOperand(const char* operand_row, float operand_weight)
      : row(operand_row), weight(operand_weight), in_own_island(false) {}
};

// Returns the bytes in an element of a row.
EP_FN int size_of(DataType type) {
  return type == DataType::kFp32 ? 4 : type == DataType::kFp8E4m3 || type == DataType::kUint8 ? 1 : 2;
}

template <class T>
EP_FN T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
EP_FN T max(T a, T b) {
  return a < b ? b : a;
}

EP_FN int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }

}  // namespace ep::EP_TARGET
