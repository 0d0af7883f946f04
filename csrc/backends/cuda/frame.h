// Address computation for kernels. Every index within one launch is below 2³¹.
#pragma once

#include <bit>

#include "backends/backend.h"
#include "plan/offsets.h"

namespace ldps::cuda {

inline constexpr int kThreadsPerBlock = 256;  // of network kernels
inline constexpr int kWarpSize = 32;

// Integer division by a multiplication and a shift, since a GPU has no divide instruction.
struct Divisor {
  Divisor() = default;
  Divisor(Index divisor)
      : size(int(divisor)),
        shift(31 + int(std::bit_width(std::uint32_t(divisor - 1)))),
        magic(std::uint32_t(ceil_divide(Index(1) << shift, divisor))) {}

  LDPS_SHARED int divide(int dividend) const {
    return int(std::uint64_t(unsigned(dividend)) * magic >> shift);
  }

  int size, shift;
  std::uint32_t magic;
};

// The buffers of one execution of a program, indexed by memory space.
struct Frame {
  float* base[kMemorySpaceCount];
  Index stride[kMemorySpaceCount];  // floats between consecutive samples
  float* partials;                  // partial sums of reductions that span blocks
  unsigned* arrival_counters;       // per such reduction, the number of finished blocks
  int samples;

  bool operator==(const Frame&) const = default;
};

struct Address {
  float* constant;  // null if the data are in the frame
  MemorySpace space;
  Precision format;   // of the stored elements
  Index byte_offset;  // offset within a sample's buffer

  LDPS_SHARED char* resolve(const Frame& frame, int sample) const {
    if (constant) return reinterpret_cast<char*>(constant);
    return reinterpret_cast<char*>(frame.base[int(space)] + sample * frame.stride[int(space)]) +
           byte_offset;
  }
};

LDPS_SHARED constexpr int get_element_bytes(Precision format) {
  return format == Precision::fp32 ? 4 : 2;
}

}  // namespace ldps::cuda
