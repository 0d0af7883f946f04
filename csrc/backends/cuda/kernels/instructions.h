// The PTX that the kernels use; it needs sm_80. The emulator in tests/cuda replaces this
// file, and no other.
#pragma once

#include <cstdint>

#include "backends/backend.h"

namespace ldps::cuda {

__device__ __forceinline__ char* get_shared_memory() {
  extern __shared__ __align__(16) char memory[];
  return memory;
}

// Forces the compiler to hold `pointer` in a register, instead of recomputing it at each use.
template <class T>
__device__ __forceinline__ const T* pin_in_register(const T* pointer) {
  asm volatile("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Lets the compiler use global, not generic, loads and stores through `pointer`.
template <class T>
__device__ __forceinline__ T* assume_global(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Programmatic dependent launch: from sm_90 on, a kernel may start while its predecessors still
// run. Before `wait_for_earlier_kernels` it may read only constants, and write only shared memory.
// Every block must wait, or this kernel's completion would not imply theirs.
__device__ __forceinline__ void allow_next_kernel_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Starts a copy of 4, 8 or 16 aligned bytes from global to shared memory.
template <int kBytes>
__device__ __forceinline__ void copy_async(void* destination, const void* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
               :
               : "r"(unsigned(__cvta_generic_to_shared(destination))),
                 "l"(__cvta_generic_to_global(source)), "n"(kBytes)
               : "memory");
}

// Waits for this thread's copies. Other threads see them after a barrier.
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

// Packs two floats as fp16 if `kIsFp16`, otherwise as bf16, rounded to nearest even.
template <bool kIsFp16>
__device__ __forceinline__ std::uint32_t narrow_to_16_bits(float low, float high) {
  std::uint32_t pair;
  if constexpr (kIsFp16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

__device__ __forceinline__ float widen_fp16(std::uint16_t bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

// c (16 × 8) += a (16 × k) · b (k × 8), across a warp. k is 16 numbers of 16 bits, or 8 floats of
// which only the leading 11 significant bits are used. Lane 4r + i holds c's columns 2i and 2i + 1,
// of row r and then of row r + 8.
template <Precision kFormat>
__device__ __forceinline__ void multiply_add(float (&c)[4], const std::uint32_t (&a)[4],
                                             std::uint32_t b0, std::uint32_t b1) {
#define LDPS_MMA(shape, type)                                                    \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type           \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                  \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kFormat == Precision::fp16) {
    LDPS_MMA("m16n8k16", "f16");
  } else if constexpr (kFormat == Precision::bf16) {
    LDPS_MMA("m16n8k16", "bf16");
  } else {
    LDPS_MMA("m16n8k8", "tf32");
  }
#undef LDPS_MMA
}

}  // namespace ldps::cuda
