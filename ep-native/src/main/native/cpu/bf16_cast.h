// A faster cast from BF16 to FP8 for AVX2 and AVX-512. It needs two thirds of the instructions of the general cast in
// vectors.h, because it handles magnitudes and signs as 16-bit integers and uses FP32 only to round.
#pragma once

#include "vectors.h"

#if defined(__AVX512F__)
#define EP_SIMD(name) _mm512_##name
#else
#define EP_SIMD(name) _mm256_##name
#endif

namespace ep::EP_TARGET {

typedef int16_t Shorts __attribute__((vector_size(kVectorBytes)));
typedef long long IntVector __attribute__((vector_size(kVectorBytes)));

inline Shorts magnitudes_at(const char* from) { return load<Shorts>(from) & 0x7fff; }

template <>
inline uint32_t scale_block_amax<Bf16>(const char* from) {
  Shorts largest = magnitudes_at(from);
  for (int i = kVectorBytes; i < 2 * kScaleBlock; i += kVectorBytes) {
    const Shorts next = magnitudes_at(from + i);
    largest = largest > next ? largest : next;
  }
  __m128i parts[kVectorBytes / 16];
  __builtin_memcpy(parts, &largest, kVectorBytes);
  for (int i = 1; i < kVectorBytes / 16; ++i) parts[0] = _mm_max_epi16(parts[0], parts[i]);
  // x86 has a horizontal minimum of eight 16-bit values but no maximum, so take the minimum of the complements.
  return ~static_cast<uint32_t>(_mm_cvtsi128_si32(_mm_minpos_epu16(~parts[0]))) << 16;
}

// The FP32 exponent field of 2^-6, the smallest normal E4M3 value.
constexpr int kMinFp8Exponent = kExponentBias - 6;
// FP32 has this many more fraction bits than E4M3.
constexpr int kExtraBits = kFractionBits - 3;

// Scales magnitudes and rounds them to E4M3's precision, with one fused multiply-add. Let P be the largest power of two
// that is at most the value, or 2^-6 if that is larger. Adding P * 2^kExtraBits rounds the value to a multiple of P
// / 8. The low half of the sum's bits then holds that multiple, and the high half holds 128 times the sum's exponent
// field. Returns 16 * (8 * exponent field + multiple), which is 1 * the high half + 16 * the low half.
inline IntVector rounded_codes(IntVector magnitudes, float multiplier) {
  const Floats scaled = bit_cast<Floats>(magnitudes) * multiplier;
  const Ints power = bit_cast<Ints>(scaled) & int32_t{kInfinityBits};
  const Ints min_power = Ints{} + (kMinFp8Exponent << kFractionBits);
  const Floats sum =
      EP_SIMD(fmadd_ps)(bit_cast<Floats>(power > min_power ? power : min_power), Floats{} + 0x1p20f, scaled);
  return EP_SIMD(madd_epi16)(bit_cast<IntVector>(sum), EP_SIMD(set1_epi32)(1 << 16 | 16));
}

// Returns the E4M3 codes of the magnitudes of one vector of elements, in 16 bits each.
inline IntVector cast_magnitudes(const char* from, float multiplier) {
  const IntVector magnitudes = bit_cast<IntVector>(magnitudes_at(from));
  const IntVector codes =
      EP_SIMD(packs_epi32)(rounded_codes(EP_SIMD(unpacklo_epi16)(IntVector{}, magnitudes), multiplier),
                           rounded_codes(EP_SIMD(unpackhi_epi16)(IntVector{}, magnitudes), multiplier));
  return bit_cast<IntVector>((bit_cast<Shorts>(codes) >> 4) - 8 * (kMinFp8Exponent + kExtraBits));
}

template <>
inline void cast_scale_block<Bf16>(const char* from, char* to, float multiplier) {
#if defined(__AVX512F__)
  constexpr IntVector kOrder{0, 2, 4, 6, 1, 3, 5, 7};
#else
  constexpr IntVector kOrder{0, 2, 1, 3};
#endif
  for (int i = 0; i < kScaleBlock; i += kVectorBytes, from += 2 * kVectorBytes) {
    const IntVector bytes =
        EP_SIMD(packus_epi16)(cast_magnitudes(from, multiplier), cast_magnitudes(from + kVectorBytes, multiplier));
    const IntVector signs =
        EP_SIMD(packs_epi16)(load<IntVector>(from), load<IntVector>(from + kVectorBytes)) & EP_SIMD(set1_epi8)(-128);
    // Packing interleaves the two vectors in groups of eight elements, and the shuffle restores row order.
    store(to + i, __builtin_shuffle(bytes | signs, kOrder));
  }
}

}  // namespace ep::EP_TARGET

#undef EP_SIMD
