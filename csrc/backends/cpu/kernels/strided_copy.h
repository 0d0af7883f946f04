// Copies between an epilogue's strided operands and contiguous tiles. In each function, `base` is
// the resolved operand.base, and the tile holds elements [begin, begin + count) of the operand.
#pragma once

#include "backends/cpu/kernels/simd.h"

namespace ldps::cpu::LDPS_ISA {

// Calls visit(run pointer, offset in the tile, length) for each run of `operand` that the tile
// overlaps. The first and last runs may be partial.
template <class Visitor>
LDPS_INLINE void for_each_run(const EpilogueOperand& operand, float* base, Index begin, Index count,
                              const Visitor& visit) {
  const Index run_length = operand.run_length;
  const std::int32_t* run_offset = operand.run_offsets.data() + begin / run_length;
  const Index index_in_run = begin % run_length;
  Index tile_offset = min_index(run_length - index_in_run, count);
  visit(base + *run_offset++ + index_in_run * operand.stride, 0, tile_offset);
  const auto visit_full_runs = [&](Index length) LDPS_INLINE_LAMBDA {
    for (; tile_offset + length <= count; tile_offset += length) {
      visit(base + *run_offset++, tile_offset, length);
    }
  };
  // Pixel shuffles produce many short runs. With a constant length, each compiles to a single move.
  if (run_length == 4) {
    visit_full_runs(4);
  } else if (run_length == 8) {
    visit_full_runs(8);
  } else if (run_length == 16) {
    visit_full_runs(16);
  } else {
    visit_full_runs(run_length);
  }
  if (tile_offset < count) visit(base + *run_offset, tile_offset, count - tile_offset);
}

// Copies `length` floats, with fixed-size moves if `length` is a compile-time constant.
LDPS_INLINE void copy_run(float* destination, const float* source, Index length) {
  if (__builtin_constant_p(length)) {
    __builtin_memcpy(destination, source, length * sizeof(float));
  } else {
    copy_floats(destination, source, length);
  }
}

// Copies from `operand` to `tile`. May write up to one SIMD vector past tile[count].
inline void gather_tile(float* tile, const EpilogueOperand& operand, float* base, Index begin,
                        Index count) {
  const Index stride = operand.stride;
  if (stride == 1) {
    for_each_run(operand, base, begin, count,
                 [&](const float* run, Index tile_offset, Index length)
                     LDPS_INLINE_LAMBDA { copy_run(tile + tile_offset, run, length); });
  } else if (stride == 0) {
    for_each_run(operand, base, begin, count,
                 [&](const float* run, Index tile_offset, Index length) {
                   const Vec value = splat(*run);
                   for (Index i = 0; i < length; i += kLanes) store(tile + tile_offset + i, value);
                 });
  } else {
    for_each_run(operand, base, begin, count,
                 [&](const float* run, Index tile_offset, Index length) {
                   for (Index i = 0; i < length; ++i) tile[tile_offset + i] = run[i * stride];
                 });
  }
}

// Copies from `tile` to `operand`.
inline void scatter_tile(const float* tile, const EpilogueOperand& operand, float* base,
                         Index begin, Index count) {
  const Index stride = operand.stride;
  if (stride == 1) {
    for_each_run(operand, base, begin, count,
                 [&](float* run, Index tile_offset, Index length)
                     LDPS_INLINE_LAMBDA { copy_run(run, tile + tile_offset, length); });
  } else {
    for_each_run(operand, base, begin, count, [&](float* run, Index tile_offset, Index length) {
      for (Index i = 0; i < length; ++i) run[i * stride] = tile[tile_offset + i];
    });
  }
}

}  // namespace ldps::cpu::LDPS_ISA
