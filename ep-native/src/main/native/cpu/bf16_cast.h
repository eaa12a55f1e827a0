// Casting BF16 to FP8 with AVX2 or AVX-512, in two thirds of the general way's instructions: magnitudes and signs are
// taken 16 bits at a time, and only the rounding needs FP32.
#pragma once

#include "vectors.h"

#if defined(__AVX512F__)
#define EP_WIDE(name) _mm512_##name
#else
#define EP_WIDE(name) _mm256_##name
#endif

namespace ep::EP_TARGET {

typedef int16_t Shorts __attribute__((vector_size(kVector)));
typedef long long Raw __attribute__((vector_size(kVector)));

inline Shorts magnitudes_at(const char* from) { return load<Shorts>(from) & 0x7fff; }

template <>
inline uint32_t block_amax<Bf16>(const char* from) {
  Shorts largest = magnitudes_at(from);
  for (int i = kVector; i < 2 * kScaleBlock; i += kVector) {
    const Shorts next = magnitudes_at(from + i);
    largest = largest > next ? largest : next;
  }
  __m128i parts[kVector / 16];
  __builtin_memcpy(parts, &largest, kVector);
  for (int i = 1; i < kVector / 16; ++i) parts[0] = _mm_max_epi16(parts[0], parts[i]);
  // There is an instruction for the least of eight.
  return ~static_cast<uint32_t>(_mm_cvtsi128_si32(_mm_minpos_epu16(~parts[0]))) << 16;
}

// Adding 2^20 times a value's leading power of two, or the least normal E4M3's, rounds it to E4M3's last place. The
// sum's low half then counts those places, and its high half holds the exponent. Gives 16 * (8 * exponent + places).
inline Raw rounded_places(Raw magnitudes, float multiplier) {
  const Floats scaled = same_bits<Floats>(magnitudes) * multiplier;
  const Ints power = same_bits<Ints>(scaled) & 0x7f800000;
  const Ints least = Ints{} + (121 << 23);
  const Floats sum = EP_WIDE(fmadd_ps)(same_bits<Floats>(power > least ? power : least), Floats{} + 0x1p20f, scaled);
  return EP_WIDE(madd_epi16)(same_bits<Raw>(sum), EP_WIDE(set1_epi32)(1 << 16 | 16));
}

// The E4M3 magnitudes of a vector of channels, in 16 bits each.
inline Raw cast_magnitudes(const char* from, float multiplier) {
  const Raw magnitudes = same_bits<Raw>(magnitudes_at(from));
  const Raw places = EP_WIDE(packs_epi32)(rounded_places(EP_WIDE(unpacklo_epi16)(Raw{}, magnitudes), multiplier),
                                          rounded_places(EP_WIDE(unpackhi_epi16)(Raw{}, magnitudes), multiplier));
  return same_bits<Raw>((same_bits<Shorts>(places) >> 4) - 8 * (121 + 20));
}

template <>
inline void cast_channels<Bf16>(const char* from, char* to, float multiplier) {
#if defined(__AVX512F__)
  constexpr Raw kOrder{0, 2, 4, 6, 1, 3, 5, 7};
#else
  constexpr Raw kOrder{0, 2, 1, 3};
#endif
  for (int i = 0; i < kScaleBlock; i += kVector, from += 2 * kVector) {
    const Raw bytes =
        EP_WIDE(packus_epi16)(cast_magnitudes(from, multiplier), cast_magnitudes(from + kVector, multiplier));
    const Raw signs = EP_WIDE(packs_epi16)(load<Raw>(from), load<Raw>(from + kVector)) & EP_WIDE(set1_epi8)(-128);
    // Packing takes eight channels from each vector in turn.
    store(to + i, __builtin_shuffle(bytes | signs, kOrder));
  }
}

}  // namespace ep::EP_TARGET

#undef EP_WIDE
