// The CPU's row loops. They work a few cache lines at a time, so that reads, arithmetic and writes overlap: sources are
// prefetched, and rows that nobody reads soon are stored around the cache.
#pragma once

#include "vectors.h"
#if defined(__AVX2__)
#include "bf16_cast.h"
#endif

namespace ep::EP_TARGET {

// A tile's lists stay in the first cache, and rows are moved whole.
constexpr int kWorkRows = 32;
constexpr int kWorkSlots = 288;
constexpr int kPieceBytes = 1 << 30;
constexpr int kSumUnits = 1 << 20;

constexpr int kLine = 64;
constexpr int kStride = 256;
// Hardware prefetch stops at each page's end; this runs on, and into the next row.
constexpr int kPrefetchDistance = 2048;

inline void prefetch(const char* from, int bytes) {
  for (int i = 0; i < bytes; i += kLine) __builtin_prefetch(from + kPrefetchDistance + i, 0, 3);
}

inline void store_bytes(char* to, const char* from, int bytes, Reuse reuse) {
  if (reuse == Reuse::kLate) {
    stream_bytes(to, from, bytes);
  } else {
    __builtin_memcpy(to, from, bytes);
  }
}

EP_INLINED void spread(const char* from, const Targets& to, int offset, int bytes) {
  for (int t = 0; t < to.count; ++t) {
    store_bytes(to.list[t].row + offset, from, bytes, to.list[t].reuse);
  }
}

// Copies the bytes from `begin` up to `end` of a row to every target.
inline void copy_row(const char* from, const Targets& to, int begin, int end) {
  int offset = begin;
  for (; offset + kStride <= end; offset += kStride) {
    prefetch(from + offset, kStride);
    spread(from + offset, to, offset, kStride);
  }
  if (offset < end) spread(from + offset, to, offset, end - offset);
}

// Copies a piece of a long range. Into the cache, the C library's copy is the fastest.
inline void copy_piece(const char* from, char* to, Reuse reuse, int begin, int end) {
  if (reuse == Reuse::kSoon) {
    __builtin_memcpy(to + begin, from + begin, end - begin);
  } else {
    const Target target = bare_target(to, reuse);
    copy_row(from, {&target, 1}, begin, end);
  }
}

// Casts one block of channels, whose scale is known.
template <class Type>
inline void cast_block(const char* from, char* to, BlockScale block) {
  if (block.scale == block.scale) {
    cast_channels<Type>(from, to, block.multiplier);
  } else {
    __builtin_memset(to, 0x7f, kScaleBlock);
  }
}

template <class Type>
inline void cast_span(const char* from, const Targets& to, ScaleFormat format, Span span) {
  constexpr int kBlockBytes = kScaleBlock * Type::kWidth;
  alignas(kLine) char cast[kScaleBlock];
  const auto scale_of = [&](const char* block) { return block_scale(block_amax<Type>(block), format); };
  const auto emit = [&](const char* block, BlockScale scale, int channel, int channels) __attribute__((always_inline)) {
    cast_block<Type>(block, cast, scale);
    spread(cast, to, channel, channels);
    store_scale(to, format, channel / kScaleBlock, scale.scale);
  };
  // A store of a scale that missed would hold up the streamed ones behind it, so fetch the next row's lines.
  for (int t = 0; t < to.count; ++t) {
    for (int i = 4; i < 8; ++i) __builtin_prefetch(to.list[t].scales + i * kLine, 1, 3);
  }
  int channel = span.begin;
  const int blocks_end = span.end - span.end % kScaleBlock;
  // A scale takes long to work out, so that is done a block ahead.
  BlockScale next = channel < blocks_end ? scale_of(from + channel * Type::kWidth) : BlockScale{};
  for (; channel < blocks_end; channel += kScaleBlock) {
    const char* block = from + channel * Type::kWidth;
    const BlockScale scale = next;
    prefetch(block, kBlockBytes);
    if (channel + kScaleBlock < blocks_end) next = scale_of(block + kBlockBytes);
    emit(block, scale, channel, kScaleBlock);
  }
  if (channel < span.end) {
    char padded[kBlockBytes] = {};
    __builtin_memcpy(padded, from + channel * Type::kWidth, (span.end - channel) * Type::kWidth);
    emit(padded, scale_of(padded), channel, span.end - channel);
  }
  for (int block = divide_up(span.end, kScaleBlock); block < stored_scales(format, span.end); ++block) {
    store_scale(to, format, block, 0);
  }
}

// Casts a span of a row to FP8, and stores it and its scales at every target.
inline void cast_row(DataType type, const char* from, const Targets& to, ScaleFormat format, Span span) {
  if (type == DataType::kBf16) {
    cast_span<Bf16>(from, to, format, span);
  } else if (type == DataType::kFp16) {
    cast_span<Fp16>(from, to, format, span);
  } else {
    cast_span<Fp32>(from, to, format, span);
  }
}

// Sums kPairs pairs of each row; part_of(t) gives row t's.
template <class Type, int kPairs, class PartOf>
EP_INLINED void sum_pairs(const Term* terms, int count, char* to, PartOf part_of) {
  constexpr int kPairBytes = kPairChannels * Type::kWidth;
  Pair sums[kPairs] = {};
  for (int t = 0; t < count; ++t) {
    const char* part = part_of(t);
    for (int i = 0; i < kPairs; ++i) {
      const Pair pair = Type::load_pair(part + i * kPairBytes);
      sums[i].a += pair.a * terms[t].weight;
      sums[i].b += pair.b * terms[t].weight;
    }
  }
  for (int i = 0; i < kPairs; ++i) Type::store_pair(to + i * kPairBytes, sums[i]);
}

template <class Type, int kPairs>
EP_INLINED void sum_terms(const Term* terms, int count, char* to, Reuse reuse, Span span) {
  constexpr int kBytes = kPairs * kPairChannels * Type::kWidth;
  alignas(kLine) char sums[kBytes];
  const int end = span.end * Type::kWidth;
  int offset = span.begin * Type::kWidth;
  for (; offset + kBytes <= end; offset += kBytes) {
    sum_pairs<Type, kPairs>(terms, count, reuse == Reuse::kLate ? sums : to + offset, [&](int t) {
      prefetch(terms[t].row + offset, kBytes);
      return terms[t].row + offset;
    });
    if (reuse == Reuse::kLate) stream_bytes(to + offset, sums, kBytes);
  }
  if (offset == end) return;
  char padded[kBytes] = {};
  sum_pairs<Type, kPairs>(terms, count, sums, [&](int t) {
    return static_cast<char*>(__builtin_memcpy(padded, terms[t].row + offset, end - offset));
  });
  store_bytes(to + offset, sums, end - offset, reuse);
}

template <class Type>
inline void sum_span(const Term* terms, int count, char* to, Reuse reuse, Span span) {
  if (count == 2 && terms[0].weight == 1 && terms[1].weight == 1) {
    // With so few terms the loop's own work shows, unless the compiler knows them.
    const Term both[] = {{terms[0].row, 1}, {terms[1].row, 1}};
    sum_terms<Type, 2>(both, 2, to, reuse, span);
  } else {
    sum_terms<Type, 4>(terms, count, to, reuse, span);
  }
}

// Stores a span of the weighted sum of rows, in FP32 and in their order. `to` may be one of them.
inline void sum_rows(DataType type, const Term* terms, int count, char* to, Reuse reuse, Span span) {
  if (type == DataType::kBf16) {
    sum_span<Bf16>(terms, count, to, reuse, span);
  } else if (type == DataType::kFp16) {
    sum_span<Fp16>(terms, count, to, reuse, span);
  } else {
    sum_span<Fp32>(terms, count, to, reuse, span);
  }
}

}  // namespace ep::EP_TARGET
