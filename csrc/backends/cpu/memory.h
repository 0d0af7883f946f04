// Aligned float buffers for the CPU backend.
#pragma once

#include <memory>

#include "plan/offsets.h"

namespace ldps::cpu {

inline constexpr Index kCacheLineBytes = 64;

using FloatBuffer = std::shared_ptr<float[]>;

// Returns `float_count` zeros, aligned to a cache line and followed by one SIMD vector of zero
// padding, so that a full-vector access may overrun the end. Throws std::bad_alloc on failure.
FloatBuffer allocate_zeros(Index float_count);

// Allocates small buffers consecutively from shared blocks of one huge page, so that a network's
// weights need few TLB entries. A block is freed with its last buffer.
class BlockAllocator {
 public:
  // Returns a buffer as cpu::allocate_zeros does.
  FloatBuffer allocate_zeros(Index float_count);

 private:
  FloatBuffer block_;
  Index used_floats_ = 0;
};

}  // namespace ldps::cpu
