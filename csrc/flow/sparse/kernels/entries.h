// The matrix entries of the sparse kernels: vectors with one matrix in each lane.
#pragma once

#include "backends/cpu/kernels/simd.h"
#include "flow/sparse/schedule.h"

namespace ldps::flow::LDPS_ISA::sparse {

inline constexpr int kLanes = cpu::LDPS_ISA::kLanes;
using cpu::LDPS_ISA::unroll_loop;

using Floats = cpu::LDPS_ISA::Vec;
typedef double Doubles __attribute__((vector_size(4 * kLanes)));
typedef double WideDoubles __attribute__((vector_size(8 * kLanes)));

// These access row `index` of a caller's array double[rows][kLanes].
template <class Entry>
LDPS_INLINE Entry load_entry(const double* array, std::int64_t index) {
  if constexpr (sizeof(Entry{}[0]) == sizeof(float)) {
    return __builtin_convertvector(reinterpret_cast<const WideDoubles*>(array)[index], Floats);
  } else {
    return *reinterpret_cast<const Doubles*>(array + index * kLanes);
  }
}
LDPS_INLINE void store_entry(double* array, std::int64_t index, Floats entry) {
  reinterpret_cast<WideDoubles*>(array)[index] = __builtin_convertvector(entry, WideDoubles);
}
LDPS_INLINE void store_entry(double* array, std::int64_t index, Doubles entry) {
  *reinterpret_cast<Doubles*>(array + index * kLanes) = entry;
}
LDPS_INLINE void prefetch_entry(const double* array, std::int64_t index) {
  for (int i = 0; i < kLanes; i += 8) __builtin_prefetch(array + index * kLanes + i);
}

inline constexpr int kEntryPrefetchDistance = 64;

// Sweeps over a factor are limited by memory bandwidth. The hardware prefetcher alone does not
// saturate it.
inline constexpr int kFactorPrefetchBytes = 8192;

// Prefetches kCount entries, `distance` bytes from `entries`, into the L2 cache. The address need
// not be valid.
template <int kCount, class Entry>
LDPS_INLINE void prefetch_factor(const Entry* entries, int distance) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(entries) + distance;
  for (unsigned offset = 0; offset < kCount * sizeof(Entry); offset += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(address + offset), /*rw=*/0, /*locality=*/2);
  }
}

LDPS_INLINE Floats compute_sqrt(Floats x) { return cpu::LDPS_ISA::root(x); }
LDPS_INLINE Doubles compute_sqrt(Doubles x) {
#if defined(__AVX512F__)
  return _mm512_sqrt_pd(x);
#elif defined(__AVX2__)
  return _mm256_sqrt_pd(x);
#else
  return Doubles{__builtin_sqrt(x[0]), __builtin_sqrt(x[1])};
#endif
}

// Most panels are narrow. Their kernels take the width as a template argument; 0 stands for any.
inline constexpr int kMaxFixedWidth = 4;

// Calls body.operator()<kWidth>() with `width`, or with 0 if it exceeds kMaxFixedWidth.
template <class Body>
LDPS_INLINE void dispatch_width(int width, const Body& body) {
  switch (width) {
    case 1:
      return body.template operator()<1>();
    case 2:
      return body.template operator()<2>();
    case 3:
      return body.template operator()<3>();
    case 4:
      return body.template operator()<4>();
    default:
      return body.template operator()<0>();
  }
}

// Calls body.operator()<kRows>() with `row_count` if it is that of an inner cell of a grid with one
// layer, and otherwise with 0. More cases would cost more in mispredicted branches than they save.
template <class Body>
LDPS_INLINE void dispatch_leaf_size(int row_count, const Body& body) {
  row_count == 4 ? body.template operator()<4>() : body.template operator()<0>();
}

}  // namespace ldps::flow::LDPS_ISA::sparse
