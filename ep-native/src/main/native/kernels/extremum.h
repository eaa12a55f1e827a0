// The element-wise minimum and maximum of an all-reduce. Each element is mapped to a signed integer key, such that the
// greatest key belongs to the wanted element. Nothing is rounded, and the order of the operands does not matter. One
// loop for each element width therefore serves every type, both reductions and every device.
#pragma once

#include "row_types.h"

namespace ep::EP_TARGET {

// Maps the bits of elements to keys and back. T is the signed integer type of the elements' width.
template <class T>
struct KeyOrder {
  static constexpr T kMax = static_cast<T>((uint64_t{1} << (8 * sizeof(T) - 1)) - 1);
  static constexpr T kMin = static_cast<T>(-kMax - 1);

  // The bits that are inverted in a negative element. Inverting a negative float's magnitude orders floats as integers
  // are ordered, with -0 below +0. Integers need no change.
  T negative_flip;
  T max_magnitude;  // The bits of infinity, above which a float is NaN. For integers it is kMax.
  T minimum_flip;   // All ones for a minimum, which reverses the order. Zero for a maximum.

  static EP_FN KeyOrder of_floats(T infinity, bool minimum) { return {kMax, infinity, static_cast<T>(-minimum)}; }
  static EP_FN KeyOrder of_integers(bool minimum) { return {0, kMax, static_cast<T>(-minimum)}; }

  // Every NaN gets the greatest key, which element_of() turns into a NaN in either order.
  EP_FN T key_of(T bits) const {
    const T key = static_cast<T>(flip_if_negative(bits) ^ minimum_flip);
    return static_cast<T>(bits & kMax) > max_magnitude ? kMax : key;
  }
  EP_FN T element_of(T key) const { return flip_if_negative(static_cast<T>(key ^ minimum_flip)); }
  EP_FN T flip_if_negative(T bits) const {
    return static_cast<T>(bits ^ (bits >> (8 * sizeof(T) - 1) & negative_flip));
  }
};

// Consecutive elements that one thread loads and stores at once. A GPU needs the run to be aligned, and a CPU does not.
template <class T, int kCount>
struct alignas(kWarpSize == 1 ? sizeof(T) : kCount * sizeof(T)) ElementRun {
  T elements[kCount];
};

// Thread: stores the extrema of the kCount elements at a byte offset.
template <class T, int kCount>
EP_FN void take_extrema(KeyOrder<T> order, const SumOperand* operands, int count, char* to, int offset) {
  using Run = ElementRun<T, kCount>;
  Run keys;
  EP_UNROLL
  for (int i = 0; i < kCount; ++i) keys.elements[i] = order.kMin;
  EP_NO_UNROLL
  for (int t = 0; t < count; ++t) {
    const Run run = *reinterpret_cast<const Run*>(operands[t].row + offset);
    EP_UNROLL
    for (int i = 0; i < kCount; ++i) keys.elements[i] = max<T>(keys.elements[i], order.key_of(run.elements[i]));
  }
  EP_UNROLL
  for (int i = 0; i < kCount; ++i) keys.elements[i] = order.element_of(keys.elements[i]);
  *reinterpret_cast<Run*>(to + offset) = keys;
}

// Warp: stores the extrema of the elements in the bytes from `begin` up to `end`.
template <class T>
EP_FN void extremum_span(KeyOrder<T> order, const SumOperand* operands, int count, char* to, int begin, int end) {
  // A GPU's thread takes its widest load, and a CPU's single thread takes enough to fill its vectors.
  constexpr int kRunBytes = kWarpSize == 1 ? 128 : 16;
  constexpr int kElementBytes = sizeof(T);
  const bool takes_runs = kWarpSize == 1 || reinterpret_cast<uintptr_t>(to) % kRunBytes == 0;
  const int runs_end = takes_runs ? end - end % kRunBytes : begin;
  EP_NO_UNROLL
  for (int offset = begin + warp_thread() * kRunBytes; offset < runs_end; offset += kWarpSize * kRunBytes)
    take_extrema<T, kRunBytes / kElementBytes>(order, operands, count, to, offset);
  EP_NO_UNROLL
  for (int offset = runs_end + warp_thread() * kElementBytes; offset < end; offset += kWarpSize * kElementBytes)
    take_extrema<T, 1>(order, operands, count, to, offset);
}

// Warp: stores the minima or the maxima of the operands' elements in the bytes from `begin` up to `end`. `begin` is a
// multiple of 128, and on a GPU the operands are aligned to 16 bytes. `to` may be one of the operands.
EP_FN void extremum_bytes(DataType type, bool minimum, const SumOperand* operands, int count, char* to, int begin,
                          int end) {
  constexpr int16_t kBf16Infinity = 0x7f80;
  constexpr int16_t kFp16Infinity = 0x7c00;
  constexpr int32_t kFp32Infinity = 0x7f800000;
  if (type == DataType::kInt64) {
    extremum_span(KeyOrder<int64_t>::of_integers(minimum), operands, count, to, begin, end);
  } else if (type == DataType::kInt32 || type == DataType::kFp32) {
    using Order = KeyOrder<int32_t>;
    const Order order =
        type == DataType::kFp32 ? Order::of_floats(kFp32Infinity, minimum) : Order::of_integers(minimum);
    extremum_span(order, operands, count, to, begin, end);
  } else {
    const int16_t infinity = type == DataType::kBf16 ? kBf16Infinity : kFp16Infinity;
    extremum_span(KeyOrder<int16_t>::of_floats(infinity, minimum), operands, count, to, begin, end);
  }
}

}  // namespace ep::EP_TARGET
