// The scalar value type that maths.h needs on a GPU, and thread and block primitives.
#pragma once

#include <cstring>

#include "backends/cuda/kernels/instructions.h"
#include "backends/cuda/steps.h"

#define LDPS_TARGET ldps::cuda
#define LDPS_INLINE __device__ __forceinline__
#define LDPS_CALLED __device__ __noinline__
// Rarely used functions. Inlined into every interpreter, they would nearly double the kernels.
#define LDPS_COLD inline LDPS_CALLED
#define LDPS_UNROLL _Pragma("unroll")

namespace ldps::cuda {

using Vec = float;
using Ints = std::int32_t;
using Bits = std::uint32_t;

LDPS_INLINE Vec splat(float x) { return x; }
LDPS_INLINE Vec root(Vec x) { return sqrtf(x); }
LDPS_INLINE Vec to_float(Ints x) { return float(x); }
LDPS_INLINE int min_int(int a, int b) { return a < b ? a : b; }

template <class To, class From>
LDPS_INLINE To as(From bits) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &bits, sizeof result);
  return result;
}

// Four floats that are loaded and stored as one vector.
struct alignas(16) Float4 {
  float data[4];
};

struct alignas(16) Word4 {
  std::uint32_t data[4];
};

template <class T>
LDPS_INLINE T load(const void* source) {
  return *static_cast<const T*>(source);
}

LDPS_INLINE Float4 broadcast_float4(float x) { return {x, x, x, x}; }

LDPS_INLINE void accumulate(Float4& sum, const Float4& x) {
  LDPS_UNROLL for (int i = 0; i < 4; ++i) sum.data[i] += x.data[i];
}

LDPS_INLINE float widen_to_fp32(std::uint32_t bits, bool is_fp16) {
  return is_fp16 ? widen_fp16(std::uint16_t(bits)) : as<float>(bits << 16);
}

LDPS_INLINE Float4 widen_to_fp32(uint2 packed, bool is_fp16) {
  return {widen_to_fp32(packed.x, is_fp16), widen_to_fp32(packed.x >> 16, is_fp16),
          widen_to_fp32(packed.y, is_fp16), widen_to_fp32(packed.y >> 16, is_fp16)};
}

template <bool kIsFp16>
LDPS_INLINE uint2 narrow_to_16_bits(const Float4& x) {
  return {narrow_to_16_bits<kIsFp16>(x.data[0], x.data[1]),
          narrow_to_16_bits<kIsFp16>(x.data[2], x.data[3])};
}

// Loads element `index` of `array`, which is stored in `format`.
LDPS_INLINE float load_scalar(const char* array, int index, Precision format) {
  if (format == Precision::fp32) return reinterpret_cast<const float*>(array)[index];
  return widen_to_fp32(reinterpret_cast<const std::uint16_t*>(array)[index],
                       format == Precision::fp16);
}

// Returns x of the lane whose index differs in `bit`. All lanes of the warp must call it.
LDPS_INLINE float shuffle_xor(float x, int bit) { return __shfl_xor_sync(0xFFFFFFFF, x, bit); }

// Starts an asynchronous copy of `count` items to shared memory, divided among the block's threads.
template <class T>
LDPS_INLINE void stage_in_shared_memory(T* destination, const T* source, int count) {
  static_assert(sizeof(T) % 16 == 0);
  for (unsigned i = 16 * threadIdx.x; i < count * sizeof(T); i += 16 * blockDim.x) {
    copy_async<16>(reinterpret_cast<char*>(destination) + i,
                   reinterpret_cast<const char*>(source) + i);
  }
}

// Returns true in the last of `block_count` blocks to arrive, which may then read the others'
// results with __ldcg. That block sums them in a fixed order, so results are bitwise reproducible.
// The counter wraps to zero.
LDPS_INLINE bool is_last_block_to_arrive(unsigned* arrival_counter, unsigned block_count) {
  __threadfence();
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    is_last = atomicInc(arrival_counter, block_count - 1) == block_count - 1;
    __threadfence();
  }
  return __syncthreads_or(is_last);
}

}  // namespace ldps::cuda

#include "core/maths.h"
