// Storage for arrays of SIMD vectors.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace ldps::flow {

struct AlignedDeleter {
  void operator()(void* pointer) const { std::free(pointer); }
};
using AlignedBytes = std::unique_ptr<std::byte[], AlignedDeleter>;

// Returns uninitialised memory, aligned to a cache line. A large array gets huge pages, which save
// page faults and TLB misses.
inline AlignedBytes allocate_aligned_bytes(std::size_t size) {
  constexpr std::size_t kHugePageSize = 2 << 20;
  const std::size_t alignment = size >= kHugePageSize / 2 ? kHugePageSize : 64;
  size = (size + alignment - (size > 0)) / alignment * alignment;
  AlignedBytes bytes(static_cast<std::byte*>(std::aligned_alloc(alignment, size)));
  if (!bytes) throw std::bad_alloc();
#if defined(MADV_HUGEPAGE)
  if (alignment == kHugePageSize) madvise(bytes.get(), size, MADV_HUGEPAGE);
#endif
  return bytes;
}

template <class T>
struct CacheLineAllocator {
  using value_type = T;

  CacheLineAllocator() = default;
  template <class U>
  CacheLineAllocator(const CacheLineAllocator<U>&) {}

  T* allocate(std::size_t count) {
    return reinterpret_cast<T*>(allocate_aligned_bytes(count * sizeof(T)).release());
  }
  void deallocate(T* pointer, std::size_t) { AlignedDeleter()(pointer); }
  bool operator==(const CacheLineAllocator&) const = default;
};

template <class T>
using AlignedArray = std::vector<T, CacheLineAllocator<T>>;

}  // namespace ldps::flow
