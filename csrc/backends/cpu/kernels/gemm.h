// Runs a GemmStep (a matrix product or a direct convolution): splits each task into panels for the
// microkernels, and passes the results to the epilogue.
#pragma once

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/microkernel.h"

namespace ldps::cpu::LDPS_ISA {

// Converts `row_count` rows of panel.a to bf16 pairs in `buffer`, concatenating each row's taps,
// and updates `panel` to read A from there.
template <bool kIsSupported = kHas16BitDot>
void convert_a_to_bf16(const GemmStep& gemm, Panel& panel, Index row_count, float* buffer) {
  if constexpr (kIsSupported) {
    float* destination = buffer;
    for (Index row = 0; row < row_count; ++row) {
      for (Index tap = 0; tap < gemm.tap_count; ++tap, destination += gemm.bf16_pairs_per_tap) {
        const float* a[1];
        panel.get_a_rows(a, row, tap);
        for (Index k = 0; k < gemm.tap_depth; k += 2 * kLanes) {
          const Index remaining = gemm.tap_depth - k;
          const Vec high = remaining > kLanes ? load(a[0] + k + kLanes, remaining - kLanes) : Vec{};
          store(destination + k / 2, pack_bf16(load(a[0] + k, remaining), high));
        }
      }
    }
    panel.a = buffer;
    panel.a_offsets = nullptr;
    panel.tap_count = 1;
    panel.a_row_stride = panel.tap_depth = gemm.tap_count * gemm.bf16_pairs_per_tap;
  }
}

// Computes columns [column_begin, column_end) of `row_count` rows of one batch. A and C of `panel`
// start at the block's first row and column, and `b` is the batch's matrix B.
// `packing_buffer` receives the bf16 copy of A or the packed panel of B, if `gemm` needs either.
inline void multiply_block(const GemmStep& gemm, Panel panel, const float* b, Index row_count,
                           Index column_begin, Index column_end, float* packing_buffer) {
  if (gemm.bf16_pairs_per_tap) convert_a_to_bf16(gemm, panel, row_count, packing_buffer);
  const Index depth = panel.tap_count * panel.tap_depth;
  Index column = column_begin;
  while (column < column_end) {
    panel.column_count = min_index(gemm.panel_width, column_end - column);
    panel.b_stride = round_up(panel.column_count, kLanes);
    if (gemm.packed_b) {
      panel.b = b + column * depth;
      prefetch_next_weights(panel, depth * panel.b_stride,
                            gemm.packed_b.get() + gemm.packed_b_size);
    } else if (gemm.packs_b_at_run_time) {
      panel.b = packing_buffer;
      float* destination = packing_buffer;
      for (Index tap = 0; tap < gemm.tap_count; ++tap) {
        const float* source = b + gemm.b_tap_offsets[tap] + column;
        for (Index k = 0; k < gemm.tap_depth; ++k) {
          for (Index j = 0; j < panel.column_count; j += kLanes) {
            store(destination + j, load(source + j, panel.column_count - j));
          }
          source += gemm.b_stride;
          destination += panel.b_stride;
        }
      }
    } else {
      panel.b = b + column;
      panel.b_stride = gemm.b_stride;
    }
    // Avoids instantiating the bf16 kernel for instruction sets that lack it.
    constexpr WordFormat kBf16Format = kHas16BitDot ? WordFormat::bf16_pair : WordFormat::fp32;
    if (gemm.uses_dot_products) {
      multiply_dot_products(panel, row_count);
    } else if (gemm.bf16_pairs_per_tap) {
      multiply_panel<kBf16Format>(panel, row_count);
    } else {
      multiply_panel(panel, row_count);
    }
    column += panel.column_count;
    panel.c += panel.column_count;
  }
}

// Prefetches the epilogue's operands for the `row_count` rows from `flat_row`, and the part of
// a large, dense A that follows them.
inline void prefetch_rows(const GemmStep& gemm, const TaskContext& context, Index flat_row,
                          Index row_count) {
  const Index total_row_count = gemm.batch_count * gemm.m;
  const Index next_row = flat_row + row_count;
  const Index end_row = min_index(next_row + row_count, total_row_count);
  context.epilogue.prefetch_operands(context.prefetcher, flat_row * gemm.n, end_row * gemm.n);
  if (total_row_count * gemm.tap_depth < kPrefetchThreshold || next_row == end_row) return;
  const float* a = gemm.a.resolve(context.bases);
  if (gemm.a_stride == 1 && gemm.a_row_stride == gemm.tap_depth) {
    a += gemm.a_offsets[next_row];
  } else if (gemm.a_row_stride == 1 && gemm.a_stride == gemm.m &&
             flat_row + gemm.m < total_row_count) {
    // A task reads from all of a transposed matrix, so the next batch's matrix is prefetched.
    a += gemm.a_offsets[(flat_row / gemm.m + 1) * gemm.m] + flat_row % gemm.m * gemm.tap_depth;
  } else {
    return;
  }
  context.prefetcher.advance_stream(Prefetcher::kInputStream, a, a + row_count * gemm.tap_depth);
}

// Tasks are numbered in row-major order of (group of batches, block of rows, block of columns).
inline void run_tasks(const GemmStep& gemm, const TaskContext& context) {
  const Index column_blocks = ceil_divide(gemm.n, gemm.columns_per_task);
  const Index row_blocks = ceil_divide(gemm.m, gemm.rows_per_task);
  const float* b = gemm.packed_b ? gemm.packed_b.get() : gemm.b.resolve(context.bases);
  float* const direct_output = context.epilogue.get_direct_output();
  // The workspace holds a task's results, followed by the packing buffer.
  float* const packing_buffer =
      context.workspace +
      round_up(gemm.batches_per_task * gemm.rows_per_task * gemm.columns_per_task,
               kCacheLineFloats) +
      kCacheLineFloats;
  const float* const a = gemm.a.resolve(context.bases);
  Panel panel{.a = a,
              .zeros = gemm.zeros.get(),
              .a_offsets = nullptr,
              .a_row_stride = gemm.a_row_stride,
              .tap_count = gemm.tap_count,
              .tap_depth = gemm.tap_depth,
              .a_stride = gemm.a_stride,
              .b = nullptr,
              .b_stride = 0,
              .c = nullptr,
              .c_stride = 0,
              .column_count = 0,
              .prefetcher = context.prefetcher};
  for (Index task = context.task_begin; task < context.task_end; ++task) {
    const Index first_column = task % column_blocks * gemm.columns_per_task;
    const Index column_count = min_index(gemm.columns_per_task, gemm.n - first_column);
    const Index first_row = task / column_blocks % row_blocks * gemm.rows_per_task;
    const Index row_count = min_index(gemm.rows_per_task, gemm.m - first_row);
    const Index first_batch = task / column_blocks / row_blocks * gemm.batches_per_task;
    const Index batch_count = min_index(gemm.batches_per_task, gemm.batch_count - first_batch);
    const Index flat_row = first_batch * gemm.m + first_row;  // counts the rows of all batches
    panel.c_stride = direct_output ? gemm.n : column_count;
    if (column_count == gemm.n) prefetch_rows(gemm, context, flat_row, batch_count * row_count);
    if (first_column == 0 && gemm.packed_b_size >= kPrefetchThreshold) {
      context.prefetcher.reset_stream(Prefetcher::kWeightStream);
    }
    for (Index i = 0; i < batch_count; ++i) {
      const std::int32_t* a_offsets = &gemm.a_offsets[(flat_row + i * row_count) * gemm.tap_count];
      if (gemm.a_row_stride) {
        panel.a = a + *a_offsets;
      } else {
        panel.a_offsets = a_offsets;
      }
      panel.c =
          (direct_output ? direct_output + flat_row * gemm.n + first_column : context.workspace) +
          i * row_count * panel.c_stride;
      multiply_block(gemm, panel, b + gemm.b_batch_offsets[first_batch + i], row_count,
                     first_column, first_column + column_count, packing_buffer);
    }
    if (direct_output) continue;
    if (column_count == gemm.n) {
      context.epilogue.run_range(flat_row * gemm.n, batch_count * row_count * gemm.n,
                                 context.workspace);
    } else {
      for (Index row = 0; row < batch_count * row_count; ++row) {
        context.epilogue.run_range((flat_row + row) * gemm.n + first_column, column_count,
                                   context.workspace + row * column_count);
      }
    }
  }
}

}  // namespace ldps::cpu::LDPS_ISA
