// Emulates the PTX instructions of csrc/backends/cuda/kernels/instructions.h.
#pragma once

#include "backends/backend.h"
#include "threads.h"

namespace ldps::cuda {

using emulator::get_shared_memory, emulator::wait_for_earlier_kernels;

template <class T>
const T* pin_in_register(const T* pointer) {
  return pointer;
}

template <class T>
T* assume_global(T* pointer) {
  return pointer;
}

inline void allow_next_kernel_launch() {}

// `copy_async` accesses memory through this type, so that the sanitizers check bounds and
// alignment.
template <int kBytes>
struct alignas(kBytes) AlignedWords {
  std::uint32_t data[kBytes / 4];
};

template <int kBytes>
void copy_async(void* destination, const void* source) {
  const AlignedWords<kBytes> words = *static_cast<const AlignedWords<kBytes>*>(source);
  for (std::uint32_t& word : static_cast<AlignedWords<kBytes>*>(destination)->data)
    word = ~0u;  // NaN until awaited
  emulator::start_copy(destination, words.data, kBytes);
}

inline void wait_for_copies() { emulator::finish_copies(); }

template <bool kIsFp16>
std::uint32_t narrow_to_16_bits(float low, float high) {
  return emulator::narrow_to_16_bits(low, kIsFp16) |
         std::uint32_t(emulator::narrow_to_16_bits(high, kIsFp16)) << 16;
}

inline float widen_fp16(std::uint16_t bits) { return emulator::widen_fp16(bits); }

template <Precision kFormat>
void multiply_add(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1) {
  const std::uint32_t b[] = {b0, b1};
  emulator::multiply_add(c, a, b, kFormat == Precision::fp32, kFormat == Precision::fp16);
}

}  // namespace ldps::cuda
