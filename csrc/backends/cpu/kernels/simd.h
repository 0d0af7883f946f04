// SIMD vector types for the instruction set being compiled, and the operations that the compiler's
// vector extensions do not provide.
#pragma once

#include <cstdint>
#include <utility>

#if defined(__x86_64__)
// GCC 12 warns about the deliberately undefined values inside its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "backends/cpu/steps.h"

#define LDPS_TARGET ldps::cpu::LDPS_ISA
#define LDPS_INLINE inline __attribute__((always_inline))
#define LDPS_INLINE_LAMBDA __attribute__((always_inline))
#define LDPS_COLD LDPS_INLINE  // rarely used functions, which only the GPU keeps out of line
#define LDPS_UNROLL _Pragma("GCC unroll 16")

namespace ldps::cpu::LDPS_ISA {

// kLanes is the number of floats in a vector, and kRegisters the number of vector registers.
#if defined(__AVX512F__)
#define LDPS_AVX512
inline constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
#define LDPS_AVX2
inline constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kLanes = 4, kRegisters = 32;
#else
inline constexpr int kLanes = 4, kRegisters = 16;
#endif

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef std::int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef std::uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4)));

// Calls body(i) for each i in [0, kCount). Unlike LDPS_UNROLL, this makes array indices constant
// before the compiler decides which arrays to keep in registers.
template <int kCount, class Body>
LDPS_INLINE void unroll_loop(const Body& body) {
  if constexpr (kCount > 0) {
    unroll_loop<kCount - 1>(body);
    body(kCount - 1);
  }
}

// Replaces std::min, since kernels must not instantiate library templates (see kernels.cpp).
LDPS_INLINE Index min_index(Index a, Index b) { return a < b ? a : b; }

// Broadcasts `x` to all lanes.
#if defined(__AVX512F__)
LDPS_INLINE Vec splat(float x) { return _mm512_set1_ps(x); }  // bit-exact, for 16-bit pairs
#else
LDPS_INLINE Vec splat(float x) { return x - Vec{}; }
#endif

LDPS_INLINE Vec load(const float* source) { return *reinterpret_cast<const UnalignedVec*>(source); }
LDPS_INLINE void store(float* destination, Vec v) {
  *reinterpret_cast<UnalignedVec*>(destination) = v;
}

LDPS_INLINE Vec to_float(Ints v) { return __builtin_convertvector(v, Vec); }

// Returns `value`, which the compiler must compute here, in a register, and cannot reason about.
LDPS_INLINE Vec hide_from_optimizer(Vec value) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(value));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(value));
#else
  asm volatile("" : "+m"(value));
#endif
  return value;
}

// Reinterprets the bits of one vector type as another.
template <class To, class From>
LDPS_INLINE To as(From bits) {
  return To(bits);
}

// Returns a mask with all bits set in the first `count` lanes, and zero in the others.
LDPS_INLINE Ints make_lane_mask(Index count) {
  Ints lane_indices{};
  for (int i = 0; i < kLanes; ++i) lane_indices[i] = i;
  return lane_indices < std::int32_t(min_index(count, kLanes));
}

// Loads min(`count`, kLanes) floats and zeroes the other lanes. Reads no memory beyond them.
LDPS_INLINE Vec load(const float* source, Index count) {
  if (count >= kLanes) return load(source);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(__mmask16((1u << count) - 1), source);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(source, __m256i(make_lane_mask(count)));
#else
  return Vec{source[0], count > 1 ? source[1] : 0, count > 2 ? source[2] : 0, 0};
#endif
}

// Stores the first min(`count`, kLanes) lanes of `v`.
LDPS_INLINE void store(float* destination, Vec v, Index count) {
  if (count >= kLanes) return store(destination, v);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(destination, __mmask16((1u << count) - 1), v);
#else
  // A masked store takes tens of cycles on AMD's AVX2 processors.
  LDPS_UNROLL for (int i = 0; i < kLanes - 1; ++i) {
    if (i < count) destination[i] = v[i];
  }
#endif
}

// Copies exactly `count` floats.
LDPS_INLINE void copy_floats(float* destination, const float* source, Index count) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    store(destination + i, load(source + i));
    asm("");  // prevents conversion of the loop to memcpy, which is slow on short runs
  }
  if (i < count) store(destination + i, load(source + i, count - i), count - i);
}

// Prefetches the cache line at `address`. The address need not be valid.
LDPS_INLINE void prefetch_line(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");  // prevents GCC from removing the caller as free of side effects
}

LDPS_INLINE float sum_lanes(Vec v) {
#if defined(__AVX512F__)
  return _mm512_reduce_add_ps(v);
#else
  LDPS_UNROLL for (int half = kLanes / 2; half > 0; half /= 2) {
    LDPS_UNROLL for (int i = 0; i < half; ++i) v[i] += v[i + half];
  }
  return v[0];
#endif
}

// Returns the even (kParity = 0) or odd (kParity = 1) lanes of `a`, followed by those of `b`.
template <int kParity>
LDPS_INLINE Vec take_alternate_lanes(Vec a, Vec b) {
  return [&]<int... kIndices>(std::integer_sequence<int, kIndices...>) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, (2 * kIndices + kParity)...);
#else
    return __builtin_shuffle(a, b, Ints{(2 * kIndices + kParity)...});
#endif
  }(std::make_integer_sequence<int, kLanes>());
}

// Returns the vector whose lane i is the sum of the lanes of vectors[i]. Overwrites `vectors`.
LDPS_INLINE Vec sum_lanes_of_each(Vec (&vectors)[kLanes]) {
  LDPS_UNROLL for (int count = kLanes / 2; count > 0; count /= 2) {
    LDPS_UNROLL for (int i = 0; i < count; ++i) {
      vectors[i] = take_alternate_lanes<0>(vectors[2 * i], vectors[2 * i + 1]) +
                   take_alternate_lanes<1>(vectors[2 * i], vectors[2 * i + 1]);
    }
  }
  return vectors[0];
}

#if defined(__AVX512F__)
// Operations on 16-bit pairs, called only if the processor has AVX-512 BF16 and VNNI. They use
// inline assembly so that the same object file also runs on AVX-512 processors without those
// extensions.
inline constexpr bool kHas16BitDot = true;

// Rounds the lanes of `low`, followed by those of `high`, to bf16, two to a result lane.
LDPS_INLINE Vec pack_bf16(Vec low, Vec high) {
  Vec pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(low), "v"(high));
  return pairs;
}

// Adds to each float lane of `sum` the dot product of the bf16 pairs in that lane of `a` and `b`.
LDPS_INLINE Vec accumulate_bf16_dot(Vec sum, Vec a, Vec b) {
  asm volatile("vdpbf16ps %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

// Adds to each int32 lane of `sum` the dot product of the int16 pairs in that lane of `a` and `b`.
LDPS_INLINE Vec accumulate_int16_dot(Vec sum, Vec a, Vec b) {
  asm volatile("vpdpwssd %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

// Stores the low 16 bits of each lane of `v` contiguously.
LDPS_INLINE void store_int16(float* destination, Vec v) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(destination), _mm512_cvtepi32_epi16(__m512i(v)));
}

// Returns the maximum of the int32 lanes of `v`, reinterpreted as a float.
LDPS_INLINE float reduce_max_as_float(Ints v) {
  return __builtin_bit_cast(float, _mm512_reduce_max_epi32(__m512i(v)));
}
#else
inline constexpr bool kHas16BitDot = false;

// Declared for discarded `if constexpr` branches only; never defined.
Vec pack_bf16(Vec low, Vec high);
Vec accumulate_bf16_dot(Vec sum, Vec a, Vec b);
Vec accumulate_int16_dot(Vec sum, Vec a, Vec b);
void store_int16(float* destination, Vec v);
float reduce_max_as_float(Ints v);
#endif

// Returns the square root of each lane.
LDPS_INLINE Vec root(Vec v) {
#if defined(__AVX512F__)
  return _mm512_sqrt_ps(v);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(v);
#elif defined(__x86_64__)
  return _mm_sqrt_ps(v);
#elif defined(__aarch64__)
  return vsqrtq_f32(v);
#else
  for (int i = 0; i < kLanes; ++i) v[i] = __builtin_sqrtf(v[i]);
  return v;
#endif
}

}  // namespace ldps::cpu::LDPS_ISA

#include "core/maths.h"
