// Counter-based normal deviates (Philox 4x32-10): a function of (seed, sample, draw, block).
#pragma once

#include <cmath>
#include <cstdint>

#include "core/functions.h"

namespace ldps {

// Writes deviates 4·block to 4·block + 3 of draw number `draw` of sample `sample`.
LDPS_SHARED inline void normal4(std::uint64_t seed, std::uint64_t sample, std::uint32_t draw,
                                std::uint32_t block, float* out) {
  std::uint32_t counter[4] = {block, draw, std::uint32_t(sample), std::uint32_t(sample >> 32)};
  std::uint32_t key0 = std::uint32_t(seed), key1 = std::uint32_t(seed >> 32);
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9u, key1 += 0xBB67AE85u) {
    const std::uint64_t product0 = 0xD2511F53ull * counter[0],
                        product1 = 0xCD9E8D57ull * counter[2];
    counter[0] = std::uint32_t(product1 >> 32) ^ counter[1] ^ key0;
    counter[1] = std::uint32_t(product1);
    counter[2] = std::uint32_t(product0 >> 32) ^ counter[3] ^ key1;
    counter[3] = std::uint32_t(product0);
  }
  for (int i = 0; i < 4; i += 2) {  // Box–Muller, on uniforms that exclude 0
    const float radius = std::sqrt(-2.0f * std::log((float(counter[i]) + 0.5f) * 0x1p-32f));
    const float angle = float(counter[i + 1]) * (6.2831853f * 0x1p-32f);
    out[i] = radius * std::cos(angle);
    out[i + 1] = radius * std::sin(angle);
  }
}

}  // namespace ldps
