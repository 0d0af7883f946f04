// The symbolic factorisation as plain data, and the numeric kernels that execute it.
//
// The factorisation is multifrontal. A panel is a run of consecutive columns with one row
// structure. Its front has `width` rows for those columns, `row_count` rows for later columns, and
// a last row for the column sums. Entries are SIMD vectors, and offsets count entries.
//
// A panel is stored by rows: a packed triangle, then `width` entries a row. Its last row is needed
// only until its update matrix is computed, and overlaps the next panel. The update matrix is the
// rest of the front below the diagonal, packed by columns.
//
// About half of a grid's columns are leaves: short columns that no other column updates. They have
// no Panel. They come first in the order, and in `rows`, `entries` and the factors, where each has
// its diagonal and then its rows. A leaf is eliminated just before its parent.
#pragma once

#include <cstdint>

namespace ldps::flow {

// Wider supernodes are split into several panels, so that a block of rows fits in the L1 cache.
inline constexpr int kMaxPanelWidth = 24;

inline constexpr int kMaxLeafRowCount = 8;

// Adds one entry of a child's update matrix to its parent's front. For small children, a list of
// these is faster than loops over their triangles.
struct Addition {
  static constexpr int kScale = 8;  // with it, an x86 address can scale an offset to bytes
  static constexpr int kOffsetLimit = (1 << 16) / kScale;

  std::uint16_t source, target;  // offsets, times kScale
};

struct Panel {
  std::int32_t first_column, width, row_count;
  std::int32_t rows_begin;  // in EliminationSchedule::rows and EliminationSchedule::parent_rows
  std::int32_t
      entries_end;  // in EliminationSchedule::entries; they begin where the previous panel's end
  std::int32_t leaves_end;  // likewise, the columns of its children that are leaves
  // Panel indices, or −1. The list has only the children that have no Additions.
  std::int32_t last_child, previous_sibling;
  // Consecutive in EliminationSchedule::additions: those to the panel, then those to its update
  // matrix.
  std::uint16_t panel_addition_count, update_addition_count;
  // Whether the front is the previous panel's update matrix, which is then updated in place.
  bool is_continuation;
  std::int64_t additions_begin;  // panels with equal lists share them
  std::int64_t factor_offset, update_offset;
  // In the stack: the origin of Addition::source, and the update matrices of its leaves.
  std::int64_t source_offset, leaf_update_offset;
};

// An off-diagonal entry of the matrix.
struct MatrixEntry {
  std::uint32_t edge : 31;
  std::uint32_t is_reversed : 1;  // the edge's second node is eliminated before its first
  std::uint32_t offset;           // in its panel; unused in a leaf
};

struct EliminationSchedule {
  std::int32_t node_count, leaf_count, panel_count, entry_count, leaf_entry_count;
  const std::int32_t* order;        // the node of each column
  const Panel* panels;              // in postorder
  const std::int32_t* rows;         // of each panel below its triangle, and one unused for the sums
  const std::int32_t* parent_rows;  // the index of each of `rows` in the parent's front
  const MatrixEntry* entries;
  const std::uint8_t* leaf_row_counts;
  const Addition* additions;
  std::int64_t factor_size, stack_size;  // of one triangular factor, and of its update matrices
};

// Static, since code for several instruction sets calls these.
static constexpr std::int64_t count_triangle_entries(std::int64_t size) {
  return size * (size + 1) / 2;
}

static constexpr std::int64_t get_panel_row_offset(std::int64_t width, std::int64_t row) {
  return row < width ? count_triangle_entries(row)
                     : row * width - count_triangle_entries(width - 1);
}

static constexpr std::int64_t get_update_column_offset(std::int64_t row_count,
                                                       std::int64_t column) {
  return column * row_count - count_triangle_entries(column - 1);
}

// One call processes one vector of lanes: all lanes in fp32, and half of them in fp64. Arrays of
// doubles point to the first of these lanes. For a symmetric matrix, both factors are one array.
struct SparseKernels {
  // Returns the mask of lanes with an invalid pivot. Unless `x` is null, also leaves its forward
  // substitution in `workspace`.
  std::uint32_t (*factorize)(const EliminationSchedule& schedule, const double* column_sums,
                             const double* upper, const double* lower, void* lower_factor,
                             void* upper_factor, double* x, void* workspace);
  // With a null `forward_factor`, completes the forward substitution that `factorize` has left.
  void (*substitute)(const EliminationSchedule& schedule, const void* forward_factor,
                     const void* backward_factor, double* x, void* workspace);
};

}  // namespace ldps::flow
