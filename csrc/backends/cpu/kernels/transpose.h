// Runs a TransposeStep, in square blocks of SIMD vectors.
#pragma once

#include "backends/cpu/kernels/elementwise.h"

namespace ldps::cpu::LDPS_ISA {

// Exchanges lane j of vectors[i] with lane i of vectors[j].
LDPS_INLINE void transpose_vectors(Vec (&vectors)[kLanes]) {
  LDPS_UNROLL for (int round = 1; round < kLanes; round *= 2) {
    Vec shuffled[kLanes];
    LDPS_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
      shuffled[i] = take_alternate_lanes<0>(vectors[2 * i], vectors[2 * i + 1]);
      shuffled[kLanes / 2 + i] = take_alternate_lanes<1>(vectors[2 * i], vectors[2 * i + 1]);
    }
    LDPS_UNROLL for (int i = 0; i < kLanes; ++i) vectors[i] = shuffled[i];
  }
}

// Tasks are numbered in row-major order of (outer index, block of kLanes rows, block of columns).
inline void run_tasks(const TransposeStep& step, const TaskContext& context) {
  constexpr Index kColumnsPerTask = TransposeStep::kColumnsPerTask;
  const Index row_blocks = ceil_divide(step.row_count, kLanes);
  const Index column_blocks = ceil_divide(step.column_count, kColumnsPerTask);
  for (Index task = context.task_begin; task < context.task_end; ++task) {
    const Index first_column = task % column_blocks * kColumnsPerTask;
    const Index column_count = min_index(kColumnsPerTask, step.column_count - first_column);
    const Index first_row = task / column_blocks % row_blocks * kLanes;
    const Index row_count = min_index(kLanes, step.row_count - first_row);
    const Index outer = task / column_blocks / row_blocks;
    const float* input = step.input.resolve(context.bases) + step.outer_offsets[outer] + first_row +
                         first_column * step.column_stride;
    for (Index column = 0; column < column_count; column += kLanes) {
      Vec vectors[kLanes];
      LDPS_UNROLL for (int i = 0; i < kLanes; ++i) {
        const Index clamped_column = min_index(column + i, column_count - 1);
        vectors[i] = load(input + clamped_column * step.column_stride, row_count);
      }
      transpose_vectors(vectors);
      LDPS_UNROLL for (int i = 0; i < kLanes; ++i) {
        store(context.workspace + i * kColumnsPerTask + column, vectors[i]);
      }
    }
    for (Index row = 0; row < row_count; ++row) {
      const Index flat_row = outer * step.row_count + first_row + row;
      context.epilogue.run_range(flat_row * step.column_count + first_column, column_count,
                                 context.workspace + row * kColumnsPerTask);
    }
  }
}

}  // namespace ldps::cpu::LDPS_ISA
