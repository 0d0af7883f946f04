#include "backends/cpu/memory.h"

#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace ldps::cpu {
namespace {

constexpr Index kPaddingFloats = 16;  // the widest SIMD vector
// Huge pages keep large buffers within the TLB and spread them evenly over the cache sets.
constexpr Index kHugePageBytes = 2 << 20;

}  // namespace

FloatBuffer allocate_zeros(Index float_count) {
  const Index used_bytes = (float_count + kPaddingFloats) * Index(sizeof(float));
  const Index alignment = used_bytes >= kHugePageBytes / 2 ? kHugePageBytes : kCacheLineBytes;
  const Index allocated_bytes = round_up(used_bytes, alignment);
  void* memory = std::aligned_alloc(alignment, allocated_bytes);
  if (!memory) throw std::bad_alloc();
#if defined(__linux__)
  if (alignment == kHugePageBytes) madvise(memory, allocated_bytes, MADV_HUGEPAGE);
#endif
  std::memset(memory, 0, used_bytes);
  return {static_cast<float*>(memory), std::free};
}

FloatBuffer BlockAllocator::allocate_zeros(Index float_count) {
  constexpr Index kBlockFloats = kHugePageBytes / Index(sizeof(float)) - kPaddingFloats;
#if defined(__SANITIZE_ADDRESS__)
  return cpu::allocate_zeros(float_count);  // AddressSanitizer cannot see bounds within a block
#endif
  const Index padded_count = round_up(float_count, kPaddingFloats) + kPaddingFloats;
  if (padded_count > kBlockFloats / 2) return cpu::allocate_zeros(float_count);
  // A small network needs few TLB entries anyway, and zeroing a block would slow its loading.
  if (!block_ && (used_floats_ += padded_count) < kBlockFloats / 8) {
    return cpu::allocate_zeros(float_count);
  }
  if (!block_ || used_floats_ + padded_count > kBlockFloats) {
    block_ = cpu::allocate_zeros(kBlockFloats);
    used_floats_ = 0;
  }
  return {block_, block_.get() + std::exchange(used_floats_, used_floats_ + padded_count)};
}

}  // namespace ldps::cpu
