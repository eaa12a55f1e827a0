// The GPU's row loops. A warp takes a span of a row, and each lane keeps up to eight 16-byte loads in flight. Rows that
// are not aligned to 16 bytes, and the ends of rows, go element by element.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "../kernels/transfer.h"

namespace ep::gpu {

constexpr int kVector = 16;
constexpr int kWarpVector = kWarpSize * kVector;

EP_FN bool is_aligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % kVector == 0; }

// Evict-first, and never through the non-coherent path: a peer may have written the row while this kernel ran.
EP_FN uint4 load_once(const char* address) { return __ldcs(reinterpret_cast<const uint4*>(address)); }

EP_FN void store_vector(char* address, uint4 value, bool late) {
  if (late) {
    __stcs(reinterpret_cast<uint4*>(address), value);
  } else {
    __stwb(reinterpret_cast<uint4*>(address), value);
  }
}

// How each type's elements sit in a 32-bit word.
struct Bf16 {
  using Element = __nv_bfloat16;
  static constexpr int kPerWord = 2;
  static EP_FN float get(uint32_t word, int i) { return as_float(i == 0 ? word << 16 : word & 0xffff0000); }
  static EP_FN uint32_t pack(const float* values) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(values[0], values[1]);
    return pair.x | static_cast<uint32_t>(pair.y) << 16;
  }
};

struct Fp16 {
  using Element = __half;
  static constexpr int kPerWord = 2;
  static EP_FN float get(uint32_t word, int i) { return __half2float(__ushort_as_half(word >> 16 * i)); }
  static EP_FN uint32_t pack(const float* values) {
    const __half2_raw pair = __floats2half2_rn(values[0], values[1]);
    return pair.x | static_cast<uint32_t>(pair.y) << 16;
  }
};

struct Fp32 {
  using Element = float;
  static constexpr int kPerWord = 1;
  static EP_FN float get(uint32_t word, int) { return as_float(word); }
  static EP_FN uint32_t pack(const float* values) { return as_bits(values[0]); }
};

template <class Type>
EP_FN float element_of(const uint4& vector, int i) {
  const int word = i / Type::kPerWord;
  return Type::get(word == 0 ? vector.x : word == 1 ? vector.y : word == 2 ? vector.z : vector.w, i % Type::kPerWord);
}

// Warp: copies the bytes from `begin` up to `end` of a row to every target. All targets but the first are aligned.
EP_FN void copy_row(const char* from, const Targets& to, int begin, int end) {
  constexpr int kInFlight = 7;
  const int vectors_end = is_aligned(from) && is_aligned(to.list[0].row) ? end - end % kVector : begin;
  for (int offset = begin + lane() * kVector; offset < vectors_end; offset += kInFlight * kWarpVector) {
    const int left = vectors_end - offset;
    uint4 vectors[kInFlight] = {};
    EP_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      if (i * kWarpVector < left) vectors[i] = load_once(from + offset + i * kWarpVector);
    }
    const auto store_to = [&](int first, int last, bool late) {
#pragma unroll 1
      for (int t = first; t < last; ++t) {
        char* row = to.list[t].row + offset;
        EP_UNROLL
        for (int i = 0; i < kInFlight; ++i) {
          if (i * kWarpVector < left) store_vector(row + i * kWarpVector, vectors[i], late);
        }
      }
    };
    store_to(0, to.finals, true);
    store_to(to.finals, to.count, false);
  }
  for (int offset = vectors_end + lane(); offset < end; offset += kWarpSize) {
    const char byte = from[offset];
    for (int t = 0; t < to.count; ++t) to.list[t].row[offset] = byte;
  }
}

// In a cast, a lane holds 16 channels of a unit, and so eight lanes share a scale.
constexpr int kLaneChannels = kUnit / kWarpSize;
constexpr int kBlockLanes = kScaleBlock / kLaneChannels;

// Warp: casts each lane's channels, value(0) to value(15), and gives its block's scale.
template <class Value>
EP_FN uint4 cast_channels(Value value, ScaleFormat format, float& scale) {
  uint32_t amax = 0;
  EP_UNROLL
  for (int i = 0; i < kLaneChannels; ++i) amax = max(amax, as_bits(value(i)) & 0x7fffffff);
  EP_UNROLL
  for (int distance = 1; distance < kBlockLanes; distance *= 2)
    amax = max(amax, __shfl_xor_sync(kAllLanes, amax, distance));
  const BlockScale block = block_scale(amax, format);
  scale = block.scale;
  const auto pair = [&](int i) -> uint32_t {
    return __nv_cvt_float2_to_fp8x2({value(i) * block.multiplier, value(i + 1) * block.multiplier}, __NV_SATFINITE,
                                    __NV_E4M3);
  };
  const auto word = [&](int i) { return pair(i) | pair(i + 2) << 16; };
  return {word(0), word(4), word(8), word(12)};
}

// Warp: casts whole, aligned units.
template <class Type>
EP_FN void cast_units(const char* from, const Targets& to, ScaleFormat format, int begin, int end) {
  constexpr int kWidth = sizeof(typename Type::Element);
  constexpr int kPerVector = kVector / kWidth;
  constexpr int kUnits = 8 / kWidth;
  for (int first = begin; first < end; first += kUnits * kUnit) {
    const int channel = first + lane() * kLaneChannels;
    const int left = end - first;
    uint4 loaded[kUnits][kWidth] = {};
    EP_UNROLL
    for (int u = 0; u < kUnits; ++u) {
      EP_UNROLL
      for (int v = 0; v < kWidth; ++v) {
        if (u * kUnit < left) loaded[u][v] = load_once(from + (channel + u * kUnit) * kWidth + v * kVector);
      }
    }
    uint4 cast[kUnits] = {};
    // Lane u of each eight keeps the scale from unit u, so that one store writes them all.
    const int kept_unit = lane() % kBlockLanes;
    float kept = 0;
    EP_UNROLL
    for (int u = 0; u < kUnits; ++u) {
      if (u * kUnit >= left) break;
      float scale;
      cast[u] = cast_channels([&](int i) { return element_of<Type>(loaded[u][i / kPerVector], i % kPerVector); },
                              format, scale);
      if (u == kept_unit) kept = scale;
    }
#pragma unroll 1
    for (int t = 0; t < to.count; ++t) {
      char* row = to.list[t].row + channel;
      EP_UNROLL
      for (int u = 0; u < kUnits; ++u) {
        if (u * kUnit < left) store_vector(row + u * kUnit, cast[u], t < to.finals);
      }
    }
    if (kept_unit < kUnits && kept_unit * kUnit < left) {
      store_scale(to, format, (channel + kept_unit * kUnit) / kScaleBlock, kept);
    }
  }
}

template <class Type>
EP_FN void cast_span(const char* from, const Targets& to, ScaleFormat format, Span span) {
  const int units_end = is_aligned(from) ? span.end - span.end % kUnit : span.begin;
  cast_units<Type>(from, to, format, span.begin, units_end);
  for (int first = units_end; first < span.end; first += kUnit) {
    const int channel = first + lane() * kLaneChannels;
    const auto* elements = reinterpret_cast<const typename Type::Element*>(from) + channel;
    float values[kLaneChannels];
    EP_UNROLL
    for (int i = 0; i < kLaneChannels; ++i) values[i] = channel + i < span.end ? static_cast<float>(elements[i]) : 0.0f;
    float scale;
    const uint4 cast = cast_channels([&](int i) { return values[i]; }, format, scale);
    // A row's pitch is a multiple of 16, so the last vector fits.
    for (int t = 0; t < to.count && channel < span.end; ++t)
      store_vector(to.list[t].row + channel, cast, t < to.finals);
    if (lane() % kBlockLanes == 0 && channel / kScaleBlock < stored_scales(format, span.end)) {
      store_scale(to, format, channel / kScaleBlock, channel < span.end ? scale : 0.0f);
    }
  }
}

// Warp: casts a span of a row to FP8, and stores it and its scales at every target.
EP_FN void cast_row(DataType type, const char* from, const Targets& to, ScaleFormat format, Span span) {
  if (type == DataType::kBf16) {
    cast_span<Bf16>(from, to, format, span);
  } else if (type == DataType::kFp16) {
    cast_span<Fp16>(from, to, format, span);
  } else {
    cast_span<Fp32>(from, to, format, span);
  }
}

template <class Type>
struct Sum {
  float values[4 * Type::kPerWord] = {};

  EP_FN void add(const uint4& vector, float weight) {
    EP_UNROLL
    for (int i = 0; i < 4 * Type::kPerWord; ++i) values[i] = fmaf(weight, element_of<Type>(vector, i), values[i]);
  }

  EP_FN uint4 packed() const {
    constexpr int kStep = Type::kPerWord;
    return {Type::pack(values), Type::pack(values + kStep), Type::pack(values + 2 * kStep),
            Type::pack(values + 3 * kStep)};
  }
};

// Warp: sums at most kTerms rows, kColumns vectors of each at a time.
template <class Type, int kTerms, int kColumns>
EP_FN void sum_few(const Term* terms, int count, char* to, bool late, int begin, int end) {
  for (int offset = begin + lane() * kVector; offset < end; offset += kColumns * kWarpVector) {
    uint4 vectors[kColumns][kTerms] = {};
    EP_UNROLL
    for (int t = 0; t < kTerms; ++t) {
      EP_UNROLL
      for (int c = 0; c < kColumns; ++c) {
        if (t < count && offset + c * kWarpVector < end)
          vectors[c][t] = load_once(terms[t].row + offset + c * kWarpVector);
      }
    }
    EP_UNROLL
    for (int c = 0; c < kColumns; ++c) {
      if (offset + c * kWarpVector >= end) break;
      Sum<Type> sum;
      EP_UNROLL
      for (int t = 0; t < kTerms; ++t) {
        if (t < count) sum.add(vectors[c][t], terms[t].weight);
      }
      store_vector(to + offset + c * kWarpVector, sum.packed(), late);
    }
  }
}

template <class Type>
EP_FN void sum_many(const Term* terms, int count, char* to, bool late, int begin, int end) {
  constexpr int kInFlight = 7;
  for (int offset = begin + lane() * kVector; offset < end; offset += kWarpVector) {
    Sum<Type> sum;
#pragma unroll 1
    for (int first = 0; first < count; first += kInFlight) {
      uint4 vectors[kInFlight] = {};
      EP_UNROLL
      for (int t = 0; t < kInFlight; ++t) {
        if (first + t < count) vectors[t] = load_once(terms[first + t].row + offset);
      }
      EP_UNROLL
      for (int t = 0; t < kInFlight; ++t) {
        if (first + t < count) sum.add(vectors[t], terms[first + t].weight);
      }
    }
    store_vector(to + offset, sum.packed(), late);
  }
}

template <class Type>
EP_FN void sum_span(const Term* terms, int count, char* to, bool late, Span span) {
  using Element = typename Type::Element;
  constexpr int kWidth = sizeof(Element);
  const int begin = span.begin * kWidth;
  const int end = is_aligned(to) ? span.end * kWidth / kVector * kVector : begin;
  if (count <= 2) {
    sum_few<Type, 2, 4>(terms, count, to, late, begin, end);
  } else if (count <= 4) {
    sum_few<Type, 4, 2>(terms, count, to, late, begin, end);
  } else {
    sum_many<Type>(terms, count, to, late, begin, end);
  }
  for (int channel = end / kWidth + lane(); channel < span.end; channel += kWarpSize) {
    float sum = 0;
#pragma unroll 1
    for (int t = 0; t < count; ++t) {
      sum = fmaf(terms[t].weight, static_cast<float>(reinterpret_cast<const Element*>(terms[t].row)[channel]), sum);
    }
    reinterpret_cast<Element*>(to)[channel] = static_cast<Element>(sum);
  }
}

// Warp: stores a span of the weighted sum of aligned rows, in FP32 and in their order. `to` may be one of them.
EP_FN void sum_rows(DataType type, const Term* terms, int count, char* to, Reuse reuse, Span span) {
  if (type == DataType::kBf16) {
    sum_span<Bf16>(terms, count, to, reuse == Reuse::kLate, span);
  } else if (type == DataType::kFp16) {
    sum_span<Fp16>(terms, count, to, reuse == Reuse::kLate, span);
  } else {
    sum_span<Fp32>(terms, count, to, reuse == Reuse::kLate, span);
  }
}

}  // namespace ep::gpu
