// The casts to MXFP8 and NVFP4, whose small scale blocks have a one-byte scale each. docs/formats.md defines both.
//
// Every operation here is exact or is one correctly rounded FP32 operation, so all devices give the same bits. No
// inexact product feeds an addition directly, so it does not matter whether a compiler fuses the two.
#pragma once

#include "fp8_scales.h"

namespace ep::EP_TARGET {

constexpr int kMxfp8BlockElements = 32;
constexpr int kNvfp4BlockElements = 16;
constexpr uint32_t kUe8m0NanBits = 0xff;
// The largest E2M1 value. E2M1's codes 0 to 7 stand for 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and its fourth bit is the sign.
constexpr float kE2m1Max = 6.0f;

// Returns the bits of the largest magnitude, or those of a NaN if there is one.
template <int kCount>
EP_FN uint32_t amax_bits_of(const float (&values)[kCount]) {
  int32_t amax = 0;
  EP_VECTORIZE
  for (int i = 0; i < kCount; ++i) amax = max<int32_t>(amax, as_bits(values[i]) & kMagnitudeMask);
  return amax;
}

// Stores words at byte `offset` of every target's row. If `with_scale`, it also stores the scale of their scale block.
template <int kWords>
EP_FN void store_with_scale(const TargetList& to, uint32_t offset, const uint32_t (&words)[kWords], bool with_scale,
                            uint32_t scale_block, uint32_t scale) {
  EP_NO_UNROLL
  for (const Target* target = to.list; target != to.list + to.count; ++target) {
    store_words(target->row + offset, words);
    if (with_scale) target->scales[scale_block] = static_cast<char>(scale);
  }
}

// Returns the UE8M0 code of the smallest power of two, from 2^-127 up, that is at least a finite amax / 448.
EP_FN uint32_t mxfp8_scale(uint32_t amax_bits) {
  // 448 is 1.75 * 2^8. The addend carries into the exponent exactly if amax's significand exceeds 1.75.
  constexpr uint32_t kAddend = (1 << (kFractionBits - 2)) - 1;
  return max<uint32_t>((amax_bits + kAddend) >> kFractionBits, 8) - 8;
}

// Warp: casts a span of a row to MXFP8, and stores the span and its scales at every target. The span holds whole scale
// blocks. A NaN or an infinity makes its scale block's scale and elements NaN.
EP_FN void cast_mxfp8(DataType type, const char* from, const TargetList& to, Span span) {
  // On the GPU two neighbouring threads share a scale block, so that each stores 16 bytes.
  constexpr int kThreadElements = kMxfp8BlockElements / (kWarpSize > 1 ? 2 : 1);
  EP_NO_UNROLL
  for (int first = span.begin; first < span.end; first += kWarpSize * kThreadElements) {
    const int element = first + warp_thread() * kThreadElements;
    // Threads past the end must take part in the exchange. They read the first thread's elements, and store nothing.
    const bool in_span = element < span.end;
    float values[kThreadElements];
    load_floats(type, from + (in_span ? element : first) * size_of(type), values);
    const uint32_t own_amax = amax_bits_of(values);
    const uint32_t amax = max(own_amax, exchange_with_neighbour(own_amax));
    const bool finite = amax < kInfinityBits;
    const uint32_t scale = mxfp8_scale(amax);
    uint32_t words[kThreadElements / 4];
    round_to_e4m3(values, as_float((2 * kExponentBias - scale) << kFractionBits), words);
    EP_UNROLL
    for (uint32_t& word : words) word = finite ? word : kFp8NanBits * 0x01010101u;
    if (!in_span) break;
    store_with_scale(to, element, words, element % kMxfp8BlockElements == 0, element / kMxfp8BlockElements,
                     finite ? scale : kUe8m0NanBits);
  }
}

// An E4M3 scale, as its code and as the value that the code stands for.
struct E4m3Scale {
  uint32_t code;
  float value;
};

// Rounds a value that is not negative to nearest even in E4M3. Values above 448 become 448.
EP_FN E4m3Scale to_e4m3_scale(float value) {
  constexpr int kDroppedBits = kFractionBits - 3;
  constexpr uint32_t kMinNormalBits = (kExponentBias - 6) << kFractionBits;
  const uint32_t bits = min(as_bits(value), as_bits(kFp8Max));
  const uint32_t exponent = max(bits & kInfinityBits, kMinNormalBits);
  // The addend's last bit is worth as much as E4M3's last bit at this exponent, so adding it does the rounding.
  const float addend = as_float(exponent + (kDroppedBits << kFractionBits));
  const float sum = as_float(bits) + addend;
  return {as_bits(sum) - as_bits(addend) + ((exponent - kMinNormalBits) >> kDroppedBits), sum - addend};
}

// Rounds a value to nearest even in E2M1, and returns its code. Magnitudes above 6 become 6. The GPUs' own conversion
// exists only in code that is built for one exact architecture, such as sm_100a, so it is not used.
EP_FN uint32_t to_e2m1(float value) {
  const float magnitude = as_float(min<int32_t>(as_bits(value) & kMagnitudeMask, as_bits(kE2m1Max)));
  // The code is 2m for a magnitude m up to 2, m + 2 up to 4, and m / 2 + 4 beyond: always the least of the three.
  // Adding 2^23 rounds each to an integer, in the lowest bits of the sum.
  constexpr float kAddend = 0x1p23f;
  const int32_t low = as_bits(2 * magnitude + kAddend);
  const int32_t middle = as_bits(magnitude + (kAddend + 2));
  const int32_t high = as_bits(0.5f * magnitude + (kAddend + 4));
  return (min(min(low, middle), high) & 7) | (as_bits(value) >> 28 & 8);
}

// Warp: casts a span of a row to NVFP4, and stores the span and its scales at every target. The span counts bytes of
// the output, and holds whole scale blocks. One thread casts one scale block. E2M1 has no NaN, so a NaN or an infinity
// makes its scale block's scale NaN and its elements 0. A global scale that is not positive and finite does that to
// every scale block.
EP_FN void cast_nvfp4(DataType type, const char* from, const TargetList& to, float global_scale, Span span) {
  constexpr int kBlockBytes = kNvfp4BlockElements / 2;
  constexpr float kFloatMax = 0x1.fffffep127f;
  const bool valid_global_scale = global_scale > 0 && global_scale <= kFloatMax;
  const float global_reciprocal = 1 / global_scale;
  EP_NO_UNROLL
  for (int offset = span.begin + warp_thread() * kBlockBytes; offset < span.end; offset += kWarpSize * kBlockBytes) {
    float values[kNvfp4BlockElements];
    load_floats(type, from + 2 * offset * size_of(type), values);
    const uint32_t amax = amax_bits_of(values);
    const bool finite = amax < kInfinityBits && valid_global_scale;
    // The operations have the same order as in vLLM, because the order decides some ties.
    const E4m3Scale scale = to_e4m3_scale(global_scale * (as_float(amax) * (1 / kE2m1Max)));
    // The multiplier must be finite, or it would turn zeros into NaNs.
    const float multiplier = scale.code == 0 ? 0 : min(1 / (scale.value * global_reciprocal), kFloatMax);
    uint32_t words[kBlockBytes / 4];
    EP_UNROLL
    for (int w = 0; w < kBlockBytes / 4; ++w) {
      uint32_t word = 0;
      EP_VECTORIZE
      for (int i = 0; i < 8; ++i) word |= to_e2m1(values[8 * w + i] * multiplier) << 4 * i;
      words[w] = finite ? word : 0;
    }
    store_with_scale(to, offset, words, true, offset / kBlockBytes, finite ? scale.code : kFp8NanBits);
  }
}

}  // namespace ep::EP_TARGET
