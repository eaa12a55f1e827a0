// How FP8 scales are computed and stored. Each scale block of kScaleBlock elements has one scale, which is stored
// either as FP32 or as UE8M0. A UE8M0 scale is a power of two, stored as the 8-bit exponent field of its FP32 form.
#pragma once

#include "row_types.h"

namespace ep::EP_TARGET {

// The layout of an FP32 value.
constexpr int kFractionBits = 23;
constexpr int kExponentBias = 127;
constexpr uint32_t kMagnitudeMask = 0x7fffffff;
constexpr uint32_t kInfinityBits = 0x7f800000;
constexpr uint32_t kNanBits = 0x7fc00000;

// The largest finite E4M3 value, and E4M3's NaN.
constexpr float kFp8Max = 448.0f;
constexpr int kFp8NanBits = 0x7f;
// A scale block's largest magnitude counts as at least this, so that a scale block of zeros gets a finite multiplier.
constexpr float kMinAmax = 1e-4f;

// The cast multiplies each element by `multiplier`, and the reader multiplies by `scale` to undo that.
struct Fp8Scale {
  float multiplier;
  float scale;
};

// Computes a scale from the bits of a scale block's largest magnitude. A NaN or an infinity makes the scale NaN, and
// with it the whole scale block.
EP_FN Fp8Scale fp8_scale(uint32_t amax_bits, ScaleFormat format) {
  if (amax_bits >= kInfinityBits) return {as_float(kNanBits), as_float(kNanBits)};
  const float amax = max(as_float(amax_bits), kMinAmax);
  const float scale = amax / kFp8Max;
  if (format == ScaleFormat::kFp32) return {kFp8Max / amax, scale};
  // Round the scale up to a power of two: any nonzero fraction carries into the exponent.
  const uint32_t exponent = (as_bits(scale) + ((1 << kFractionBits) - 1)) >> kFractionBits;
  return {as_float((2 * kExponentBias - exponent) << kFractionBits), as_float(exponent << kFractionBits)};
}

EP_FN char to_ue8m0(float scale) { return static_cast<char>(as_bits(scale) >> kFractionBits); }

// Returns the FP32 bits of a UE8M0 scale. Code 0 is 2^-127, which is subnormal in FP32, and code 255 is NaN.
EP_FN uint32_t from_ue8m0(uint32_t code) {
  return code == 0 ? 1u << (kFractionBits - 1) : code == 255 ? kNanBits : code << kFractionBits;
}

// Stores the scale of a row's scale block number `index` at every target.
EP_FN void store_scale(const TargetList& to, ScaleFormat format, uint32_t index, float scale) {
  EP_NO_UNROLL
  for (int i = 0; i < to.count; ++i) {
    const Target& target = to.list[i];
    if (format == ScaleFormat::kPackedUe8m0) {
      target.scales[uint64_t{index / kScalesPerWord} * target.scale_word_pitch + index % kScalesPerWord] =
          to_ue8m0(scale);
    } else {
      *reinterpret_cast<float*>(target.scales + uint64_t{index} * target.scale_word_pitch) = scale;
    }
  }
}

// Returns how many scales are stored for a row of `hidden` elements. Packed scales fill whole words, in which the
// scales past the row's end are 0.
EP_FN int stored_scale_count(ScaleFormat format, int hidden) {
  return format == ScaleFormat::kPackedUe8m0 ? kScalesPerWord * ceil_div(hidden, kUnitElements)
                                             : ceil_div(hidden, kScaleBlock);
}

}  // namespace ep::EP_TARGET
