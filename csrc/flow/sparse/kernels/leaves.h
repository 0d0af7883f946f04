// The kernels for leaves (schedule.h). Their arithmetic is that of a panel of width 1 in dense.h.
#pragma once

#include "flow/sparse/kernels/dense.h"

namespace ldps::flow::LDPS_ISA::sparse {

// A leaf, with the index of its first row in EliminationSchedule::rows and
// EliminationSchedule::entries.
struct LeafCursor {
  LDPS_INLINE std::int64_t get_factor_offset() const { return column + rows_begin; }

  std::int64_t column = 0, rows_begin = 0;
};

// Calls visit.operator()<kRows>(leaf, row_count) for the leaves from `leaf` to column `end`, and
// advances `leaf`. kRows is `row_count`, or 0.
template <class Visit>
LDPS_INLINE void visit_leaves(const EliminationSchedule& schedule, LeafCursor& leaf,
                              std::int64_t end, const Visit& visit) {
  for (; leaf.column < end; ++leaf.column) {
    const int row_count = schedule.leaf_row_counts[leaf.column];
    dispatch_leaf_size(row_count, [&]<int kRows>() LDPS_INLINE_LAMBDA {
      visit.template operator()<kRows>(leaf, kRows > 0 ? kRows : row_count);
    });
    leaf.rows_begin += row_count;
  }
}

// Stores a leaf's update matrix, which UpdateKernel defines.
template <class Entry>
LDPS_INLINE void compute_leaf_update(const Entry* rows, const Entry* opposite_rows,
                                     const Entry& sum, int row_count, Entry* update) {
  for (int j = 0; j < row_count; ++j) {
    for (int i = j + 1; i < row_count; ++i) *update++ = rows[i] * opposite_rows[j];
    *update++ = sum * opposite_rows[j];
  }
}

}  // namespace ldps::flow::LDPS_ISA::sparse
