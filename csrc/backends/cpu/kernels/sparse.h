// Runs a SparseStep, which applies a CSR matrix along one axis. This implements padding, resizing,
// pooling and their adjoints.
#pragma once

#include "backends/cpu/kernels/elementwise.h"

namespace ldps::cpu::LDPS_ISA {

// Computes lines of one element each, such as those of a gather along the innermost axis.
inline void compute_scalar_lines(const SparseStep& step, const TaskContext& context,
                                 Index first_line, Index line_count) {
  const Index column_stride = step.column_stride;
  const int* starts = step.matrix->starts.data();
  const int* columns = step.matrix->columns.data();
  const float* weights = step.matrix->weights.data();
  float* output = context.workspace;
  Index outer = first_line / step.row_count, first_row = first_line % step.row_count;
  for (; line_count > 0; ++outer, first_row = 0) {
    const float* input = step.input.resolve(context.bases) + step.outer_offsets[outer];
    const Index end_row = min_index(step.row_count, first_row + line_count);
    for (Index row = first_row; row < end_row; ++row) {
      float sum = 0;
      for (int entry = starts[row]; entry < starts[row + 1]; ++entry)
        sum += weights[entry] * input[columns[entry] * column_stride];
      *output++ = sum;
    }
    line_count -= end_row - first_row;
  }
}

// Each task computes step.lines_per_task lines into the workspace, then runs the epilogue on them.
inline void run_tasks(const SparseStep& step, const TaskContext& context) {
  const Index total_line_count = Index(step.outer_offsets.size()) * step.row_count;
  const Index inner_size = step.inner_size;
  const Index column_stride = step.column_stride;
  const int* columns = step.matrix->columns.data();
  const float* weights = step.matrix->weights.data();
  for (Index task = context.task_begin; task < context.task_end; ++task) {
    const Index first_line = task * step.lines_per_task;
    const Index line_count = min_index(step.lines_per_task, total_line_count - first_line);
    if (inner_size == 1) compute_scalar_lines(step, context, first_line, line_count);
    for (Index line = 0; line < line_count && inner_size > 1; ++line) {
      const float* input = step.input.resolve(context.bases) +
                           step.outer_offsets[(first_line + line) / step.row_count];
      const int* row_bounds = step.matrix->starts.data() + (first_line + line) % step.row_count;
      const int entry_begin = row_bounds[0];
      const int entry_end = row_bounds[1];
      for (Index i = 0; i < inner_size; i += kLanes) {
        Vec sum{};
        for (int entry = entry_begin; entry < entry_end; ++entry) {
          sum += weights[entry] * load(input + columns[entry] * column_stride + i, inner_size - i);
        }
        // Stores a full vector; the next line overwrites any lanes past `inner_size`.
        store(context.workspace + line * inner_size + i, sum);
      }
    }
    context.epilogue.run_range(first_line * inner_size, line_count * inner_size, context.workspace);
  }
}

}  // namespace ldps::cpu::LDPS_ISA
