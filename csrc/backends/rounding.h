// Conversion of float32 weights to bf16 and fp16.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/backend.h"

namespace ldps {

// Returns the bit pattern of `value` in `precision` (bf16 or fp16), rounded to nearest with ties to
// even. Values that are too large become infinity.
inline std::uint16_t convert_to_16_bits(float value, Precision precision) {
  if (std::isnan(value)) return 0x7FFF;  // NaN in both formats
  const bool is_fp16 = precision == Precision::fp16;
  // The factor 2⁻¹¹² changes the exponent bias from 127 to fp16's 15, so that values which are
  // subnormal in fp16 become subnormal in float32 too.
  const auto bits = std::bit_cast<std::uint32_t>(std::abs(value) * (is_fp16 ? 0x1p-112f : 1));
  const int dropped_bit_count = is_fp16 ? 13 : 16;
  const std::uint32_t half_ulp = 1u << (dropped_bit_count - 1);
  const std::uint32_t is_odd = bits >> dropped_bit_count & 1;
  const std::uint32_t magnitude_bits = (bits + half_ulp - 1 + is_odd) >> dropped_bit_count;
  const std::uint32_t infinity_bits = is_fp16 ? 0x7C00 : 0x7F80;
  const std::uint32_t sign_bit = std::signbit(value) ? 0x8000 : 0;
  return std::uint16_t(std::min(magnitude_bits, infinity_bits) | sign_bit);
}

}  // namespace ldps
