// The CPU's row loops, which copy, cast and sum rows. Each loop handles a few cache lines at a time, so that reads,
// arithmetic and writes overlap. The loops prefetch their sources, and use non-temporal stores where the hint says so.
#pragma once

#include "vectors.h"
#if defined(__AVX2__)
#include "bf16_cast.h"
#endif

namespace ep::EP_TARGET {

// Limits for move_rows.h. A work item has only two rows, so that memory is never idle for long while the thread lists
// rows. The entries are enough for one row of the largest top-k.
constexpr int kMaxItemRows = 2;
constexpr int kMaxItemEntries = 288;
// One thread gains nothing from cutting rows into pieces, so a piece may be larger than any row.
constexpr int kCopyPieceBytes = 1 << 30;
constexpr int kGatherPieceBytes = kCopyPieceBytes;
constexpr int kSumPieceUnits = 1 << 20;
constexpr int kShareSendUnits = kSumPieceUnits, kShareCopyUnits = kSumPieceUnits, kShareSumUnits = kSumPieceUnits;

// Another core reads a primary row, so keeping it in this core's cache gains nothing.
constexpr CacheHint kPrimaryRowHint = CacheHint::kBypass;

constexpr int kCacheLineBytes = 64;
constexpr int kCopyStrideBytes = 4 * kCacheLineBytes;
// How far ahead the loops prefetch, in bytes. Hardware prefetch stops at the end of each page, while this prefetch
// continues into the next page and the next row.
constexpr int kPrefetchDistance = 2048;

inline void prefetch_ahead(const char* from, int bytes) {
  for (int i = 0; i < bytes; i += kCacheLineBytes) __builtin_prefetch(from + kPrefetchDistance + i, 0, 3);
}

inline void store_bytes(char* to, const char* from, int bytes, CacheHint hint) {
  if (hint == CacheHint::kBypass) {
    stream_bytes(to, from, bytes);
  } else {
    __builtin_memcpy(to, from, bytes);
  }
}

EP_ALWAYS_INLINE void store_to_all(const char* from, const TargetList& to, int offset, int bytes) {
  for (int t = 0; t < to.count; ++t) {
    store_bytes(to.list[t].row + offset, from, bytes, to.list[t].hint);
  }
}

// Copies the bytes from `begin` up to `end` of a row to every target.
inline void copy_row(const char* from, const TargetList& to, int begin, int end) {
  int offset = begin;
  for (; offset + kCopyStrideBytes <= end; offset += kCopyStrideBytes) {
    prefetch_ahead(from + offset, kCopyStrideBytes);
    store_to_all(from + offset, to, offset, kCopyStrideBytes);
  }
  if (offset < end) store_to_all(from + offset, to, offset, end - offset);
}

// Copies the bytes from `begin` up to `end` to one destination. For a copy into the cache, memcpy is the fastest.
inline void copy_piece(const char* from, char* to, CacheHint hint, int begin, int end) {
  if (hint == CacheHint::kKeep) {
    __builtin_memcpy(to + begin, from + begin, end - begin);
  } else {
    const Target target = unscaled_target(to, hint);
    copy_row(from, {&target, 1}, begin, end);
  }
}

// Casts one scale block to FP8. If its scale is NaN, every element becomes NaN.
template <class Type>
inline void cast_or_fill_nan(const char* from, char* to, Fp8Scale scale) {
  if (scale.scale == scale.scale) {
    cast_scale_block<Type>(from, to, scale.multiplier);
  } else {
    __builtin_memset(to, kFp8NanBits, kScaleBlock);
  }
}

// The CPU's loop for cast_row() in row_loops.h.
template <class Type>
inline void cast_span(const char* from, const TargetList& to, ScaleFormat format, Span span) {
  constexpr int kScaleBlockBytes = kScaleBlock * Type::kElementBytes;
  alignas(kCacheLineBytes) char cast[kScaleBlock];
  const auto scale_of = [&](const char* source) { return fp8_scale(scale_block_amax<Type>(source), format); };
  const auto emit = [&](const char* source, Fp8Scale scale, int element, int elements) __attribute__((always_inline)) {
    cast_or_fill_nan<Type>(source, cast, scale);
    store_to_all(cast, to, element, elements);
    store_scale(to, format, element / kScaleBlock, scale.scale);
  };
  // If the store of a scale missed the cache, it would hold up the non-temporal stores behind it. So prefetch for
  // writing the cache lines that follow this row's scales, where the next row's are. Four lines hold 64 FP32 scales.
  constexpr int kScaleLines = 4;
  for (int t = 0; t < to.count; ++t) {
    for (int i = kScaleLines; i < 2 * kScaleLines; ++i)
      __builtin_prefetch(to.list[t].scales + i * kCacheLineBytes, 1, 3);
  }
  int element = span.begin;
  const int whole_end = span.end - span.end % kScaleBlock;
  // Computing a scale has a long latency, so the loop computes it one scale block ahead.
  Fp8Scale next = element < whole_end ? scale_of(from + element * Type::kElementBytes) : Fp8Scale{};
  for (; element < whole_end; element += kScaleBlock) {
    const char* source = from + element * Type::kElementBytes;
    const Fp8Scale scale = next;
    prefetch_ahead(source, kScaleBlockBytes);
    if (element + kScaleBlock < whole_end) next = scale_of(source + kScaleBlockBytes);
    emit(source, scale, element, kScaleBlock);
  }
  if (element < span.end) {
    char padded[kScaleBlockBytes] = {};
    __builtin_memcpy(padded, from + element * Type::kElementBytes, (span.end - element) * Type::kElementBytes);
    emit(padded, scale_of(padded), element, span.end - element);
  }
  for (int index = ceil_div(span.end, kScaleBlock); index < stored_scale_count(format, span.end); ++index) {
    store_scale(to, format, index, 0);
  }
}

// The next functions serve microscaling.h. cuda/rows.cuh documents each one.

// GCC does not vectorise a short reduction once it has unrolled the loop.
#define EP_VECTORIZE _Pragma("GCC unroll 1")

template <int kCount>
EP_ALWAYS_INLINE void load_floats(DataType type, const char* from, float (&values)[kCount]) {
  prefetch_ahead(from, kCount * size_of(type));
  for (int i = 0; i < kCount; i += kVectorFloats) {
    const char* part = from + i * size_of(type);
    store(reinterpret_cast<char*>(values + i), type == DataType::kBf16   ? Bf16::widen(part)
                                               : type == DataType::kFp16 ? Fp16::widen(part)
                                                                         : load<Floats>(part));
  }
}

template <int kCount>
EP_ALWAYS_INLINE void round_to_e4m3(const float (&values)[kCount], float multiplier, uint32_t (&words)[kCount / 4]) {
  for (int i = 0; i < kCount; i += kPairElements) {
    const Pair pair = Fp32::load_pair(reinterpret_cast<const char*>(values + i));
    Fp32::store_fp8(reinterpret_cast<char*>(words) + i, to_fp8(pair.a * multiplier), to_fp8(pair.b * multiplier));
  }
}

template <int kWords>
inline void store_words(char* to, const uint32_t (&words)[kWords]) {
  __builtin_memcpy(to, words, sizeof words);
}

// A warp of one thread is its own neighbour.
inline uint32_t exchange_with_neighbour(uint32_t value) { return value; }

// Sums kPairs vector pairs of every operand. part_of(t) returns the address of operand t's pairs.
template <class Type, bool kPartialSums, int kPairs, class PartOf>
EP_ALWAYS_INLINE void sum_pairs(const SumOperand* operands, int count, char* to, PartOf part_of) {
  constexpr int kPairBytes = kPairElements * Type::kElementBytes;
  const auto add = [](Pair(&sums)[kPairs], const char* part, float weight) __attribute__((always_inline)) {
    for (int i = 0; i < kPairs; ++i) {
      const Pair pair = Type::load_pair(part + i * kPairBytes);
      sums[i].a += pair.a * weight;
      sums[i].b += pair.b * weight;
    }
  };
  Pair sums[kPairs] = {};
  for (int t = 0; t < count;) {
    const int partial_sum = operands[t].partial_sum;
    if (!kPartialSums || partial_sum == kNoPartialSum) {
      add(sums, part_of(t), operands[t].weight);
      ++t;
      continue;
    }
    Pair partial[kPairs] = {};
    for (; t < count && operands[t].partial_sum == partial_sum; ++t) add(partial, part_of(t), operands[t].weight);
    char rounded[kPairs * kPairBytes];
    for (int i = 0; i < kPairs; ++i) Type::store_pair(rounded + i * kPairBytes, partial[i]);
    add(sums, rounded, 1);
  }
  for (int i = 0; i < kPairs; ++i) Type::store_pair(to + i * kPairBytes, sums[i]);
}

template <class Type, bool kPartialSums, int kPairs>
EP_ALWAYS_INLINE void sum_in_strides(const SumOperand* operands, int count, char* to, CacheHint hint, Span span) {
  constexpr int kBytes = kPairs * kPairElements * Type::kElementBytes;
  alignas(kCacheLineBytes) char sums[kBytes];
  const int end = span.end * Type::kElementBytes;
  int offset = span.begin * Type::kElementBytes;
  for (; offset + kBytes <= end; offset += kBytes) {
    sum_pairs<Type, kPartialSums, kPairs>(
        operands, count, hint == CacheHint::kBypass ? sums : to + offset, [&](int t) __attribute__((always_inline)) {
          prefetch_ahead(operands[t].row + offset, kBytes);
          return operands[t].row + offset;
        });
    if (hint == CacheHint::kBypass) stream_bytes(to + offset, sums, kBytes);
  }
  if (offset == end) return;
  char padded[kBytes] = {};
  sum_pairs<Type, kPartialSums, kPairs>(operands, count, sums, [&](int t) {
    return static_cast<char*>(__builtin_memcpy(padded, operands[t].row + offset, end - offset));
  });
  store_bytes(to + offset, sums, end - offset, hint);
}

// The CPU's loop for sum_rows() in row_loops.h. It sums 2 or 4 vector pairs of every operand at a time.
template <class Type, SumKind kKind>
inline void sum_span(const SumOperand* operands, int count, char* to, CacheHint hint, Span span, bool) {
  const auto is_plain = [&](int t) { return operands[t].weight == 1 && operands[t].partial_sum == kNoPartialSum; };
  if (count == 2 && is_plain(0) && is_plain(1)) {
    // With only two operands the loop's overhead is noticeable, unless the compiler knows their count and their
    // weights.
    const SumOperand both[] = {{operands[0].row, 1}, {operands[1].row, 1}};
    sum_in_strides<Type, false, 2>(both, 2, to, hint, span);
  } else {
    sum_in_strides<Type, kKind != SumKind::kPlain, 4>(operands, count, to, hint, span);
  }
}

}  // namespace ep::EP_TARGET
