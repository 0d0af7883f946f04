// The packed layout of a GEMM's right operand B: a sequence of panels (groups of adjacent columns),
// each stored row-major with its rows padded to a multiple of the SIMD width.
#pragma once

#include <algorithm>
#include <cstring>

#include "backends/cpu/steps.h"

namespace ldps::cpu {

// Returns the panel width, in floats, for a result of `row_count` × `column_count`. The columns are
// divided evenly, so that no register tile is much narrower than the others.
inline Index choose_panel_width(Index row_count, Index column_count, const IsaKernels& isa) {
  const Index vector_count = ceil_divide(column_count, isa.lane_count);
  const Index max_vectors = row_count == 1 ? kSingleRowPanelVectors : isa.max_panel_vectors;
  const Index panel_count = ceil_divide(vector_count, max_vectors);
  return ceil_divide(vector_count, panel_count) * isa.lane_count;
}

// Copies `row`, which is row `row_index` of a `row_count` × `column_count` matrix, into that
// matrix's packed form at `panels`.
inline void pack_row(float* panels, const float* row, Index row_index, Index row_count,
                     Index column_count, Index panel_width, Index lane_count) {
  for (Index column = 0; column < column_count; column += panel_width) {
    const Index width = std::min(panel_width, column_count - column);
    std::memcpy(panels + column * row_count + row_index * round_up(width, lane_count), row + column,
                width * sizeof(float));
  }
}

}  // namespace ldps::cpu
