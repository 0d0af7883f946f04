// The vector operations that the samplers use, each on one sample.
#pragma once

#include "backends/cpu/kernels/fused_loops.h"

namespace ldps::cpu::LDPS_ISA {

// output[j] = function(argument 0, argument 1, argument 2) for each j < size. Argument i is
// arrays[i][j], or scalars[i] if arrays[i] is null.
inline void apply_function(Function function, Index size, float* output, const float* const* arrays,
                           const float* scalars) {
  // Values 0 to 2 are the arguments, and value 3 is the result.
  alignas(64) float tiles[4][kTileSize];
  for (int i = 0; i < 3; ++i) {
    if (arrays[i]) continue;
    for (Index j = 0; j < min_index(size, kTileSize); j += kLanes) {
      store(tiles[i] + j, splat(scalars[i]));
    }
  }
  const FusedLoop loop{.pattern_index = int(function),
                       .first_value = 3,
                       .arguments = {{0, 1, 2}},
                       .is_stored = {true}};
  for (Index offset = 0, length; offset < size; offset += length) {
    // The loop accesses full vectors, so a final partial vector is copied through `tiles`.
    const bool is_partial = size - offset < kLanes;
    length = is_partial ? size - offset : min_index(kTileSize, (size - offset) / kLanes * kLanes);
    ValuePointer values[4] = {nullptr, nullptr, nullptr, is_partial ? tiles[3] : output + offset};
    for (int i = 0; i < 3; ++i) {
      values[i] = arrays[i] && !is_partial ? const_cast<float*>(arrays[i]) + offset : tiles[i];
      if (arrays[i] && is_partial) store(tiles[i], load(arrays[i] + offset, length));
    }
    run_fused_loop(loop, values, length);
    if (is_partial) store(output + offset, load(tiles[3]), length);
  }
}

// output = a · x + b · y, for arrays of `size` floats.
inline void axpby(Index size, float* output, float a, const float* x, float b, const float* y) {
  for (Index i = 0; i < size; i += kLanes) {
    store(output + i, a * load(x + i, size - i) + b * load(y + i, size - i), size - i);
  }
}

// output = matrix · x, for a row-major `matrix` of `row_count` × `column_count`.
inline void gemv(Index row_count, Index column_count, float* output, const float* x,
                 const float* matrix) {
  for (Index row = 0; row < row_count; ++row, matrix += column_count) {
    Vec sums[4] = {};
    Index i = 0;
    for (; i + 4 * kLanes <= column_count; i += 4 * kLanes) {
      LDPS_UNROLL for (int v = 0; v < 4; ++v) {
        sums[v] += load(x + i + v * kLanes) * load(matrix + i + v * kLanes);
      }
    }
    for (; i < column_count; i += kLanes) {
      sums[0] += load(x + i, column_count - i) * load(matrix + i, column_count - i);
    }
    output[row] = sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
}

// output = matrixᵀ · x, for a row-major `matrix` of `row_count` × `column_count`.
inline void gemv_transposed(Index row_count, Index column_count, float* output, const float* x,
                            const float* matrix) {
  for (Index i = 0; i < column_count; i += kLanes) store(output + i, Vec{}, column_count - i);
  Index row = 0;
  for (; row + 4 <= row_count; row += 4, matrix += 4 * column_count) {
    const float x0 = x[row], x1 = x[row + 1], x2 = x[row + 2], x3 = x[row + 3];
    for (Index i = 0; i < column_count; i += kLanes) {
      const auto load_row = [&](int r) {
        return load(matrix + r * column_count + i, column_count - i);
      };
      store(output + i,
            load(output + i, column_count - i) + x0 * load_row(0) + x1 * load_row(1) +
                x2 * load_row(2) + x3 * load_row(3),
            column_count - i);
    }
  }
  for (; row < row_count; ++row, matrix += column_count) {
    axpby(column_count, output, 1, output, x[row], matrix);
  }
}

}  // namespace ldps::cpu::LDPS_ISA
