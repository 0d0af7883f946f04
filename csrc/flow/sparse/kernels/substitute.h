// Forward and backward substitution with the factors of dense.h.
#pragma once

#include "flow/sparse/kernels/leaves.h"

namespace ldps::flow::LDPS_ISA::sparse {

template <int kWidth, class Entry>
LDPS_INLINE void substitute_forward(const Panel& panel, const std::int32_t* rows,
                                    const Entry* factor, Entry* x) {
  const int width = kWidth > 0 ? kWidth : panel.width;
  Entry solved[kWidth > 0 ? kWidth : kMaxPanelWidth];
  for (int k = 0; k < width; factor += ++k) {
    prefetch_factor<1>(factor, kFactorPrefetchBytes);
    Entry value = x[panel.first_column + k];
    for (int j = 0; j < k; ++j) value += factor[j] * solved[j];
    x[panel.first_column + k] = solved[k] = value * factor[k];
  }
  const auto update_rows = [&]<int kRows>(int first) LDPS_INLINE_LAMBDA {
    Entry values[kRows];
    unroll_loop<kRows>([&](int i) LDPS_INLINE_LAMBDA { values[i] = x[rows[first + i]]; });
    for (int k = 0; k < width; ++k) {
      prefetch_factor<kRows>(factor + k * kRows, kFactorPrefetchBytes);
      unroll_loop<kRows>(
          [&](int i) LDPS_INLINE_LAMBDA { values[i] += factor[i * width + k] * solved[k]; });
    }
    unroll_loop<kRows>([&](int i) LDPS_INLINE_LAMBDA { x[rows[first + i]] = values[i]; });
    factor += kRows * width;
  };
  int row = 0;
  if constexpr (kWidth == 0) {
    for (; row + 4 <= panel.row_count; row += 4) update_rows.template operator()<4>(row);
  }
  for (; row < panel.row_count; ++row) update_rows.template operator()<1>(row);
}

// Reads the panel from its end to its start, so that the whole sweep is one descending stream.
template <int kWidth, class Entry>
LDPS_INLINE void substitute_backward(const Panel& panel, const std::int32_t* rows,
                                     const Entry* factor, Entry* x) {
  const int width = kWidth > 0 ? kWidth : panel.width;
  Entry sums[kWidth > 0 ? kWidth : kMaxPanelWidth];
  for (int k = 0; k < width; ++k) sums[k] = x[panel.first_column + k];
  factor += get_panel_row_offset(width, width + panel.row_count);
  const auto add_rows = [&]<int kRows>(int first) LDPS_INLINE_LAMBDA {
    factor -= kRows * width;
    Entry values[kRows];
    unroll_loop<kRows>([&](int i) LDPS_INLINE_LAMBDA { values[i] = x[rows[first + i]]; });
    for (int k = width - 1; k >= 0; --k) {
      prefetch_factor<kRows>(factor + k * kRows, -kFactorPrefetchBytes);
      Entry sum = sums[k];
      unroll_loop<kRows>([&](int i)
                             LDPS_INLINE_LAMBDA { sum += factor[i * width + k] * values[i]; });
      sums[k] = sum;
    }
  };
  int row = panel.row_count;
  if constexpr (kWidth == 0) {
    while (row >= 4) add_rows.template operator()<4>(row -= 4);
  }
  while (row > 0) add_rows.template operator()<1>(--row);
  for (int k = width - 1; k >= 0; --k) {
    factor -= k + 1;
    const Entry value = x[panel.first_column + k] = sums[k] * factor[k];
    for (int j = k - 1; j >= 0; --j) sums[j] += factor[j] * value;
  }
}

// Solves for the caller's array `x`, one panel at a time.
template <class Entry>
struct Substitution {
  LDPS_INLINE void clear() const {
    for (int i = schedule.leaf_count; i < schedule.node_count; ++i) permuted[i] = Entry{};
  }

  LDPS_INLINE void prefetch_column(std::int64_t column) const {
    if (column >= 0 && column < schedule.node_count) prefetch_entry(x, schedule.order[column]);
  }

  LDPS_INLINE Entry load_column(std::int64_t column) const {
    prefetch_column(column + kEntryPrefetchDistance);
    return load_entry<Entry>(x, schedule.order[column]);
  }

  LDPS_INLINE void store_column(std::int64_t column, Entry value, int prefetch_distance) const {
    prefetch_column(column + prefetch_distance);
    store_entry(x, schedule.order[column], value);
  }

  // `column` holds the leaf's part of the factor.
  LDPS_INLINE void apply_leaf_forward(const LeafCursor& leaf, int row_count,
                                      const Entry* column) const {
    const Entry value = permuted[leaf.column] = load_column(leaf.column) * column[0];
    const std::int32_t* rows = schedule.rows + leaf.rows_begin;
    for (int i = 0; i < row_count; ++i) permuted[rows[i]] += column[1 + i] * value;
  }

  LDPS_INLINE void apply_leaf_backward(const LeafCursor& leaf, int row_count,
                                       const Entry* column) const {
    Entry sum = permuted[leaf.column];
    const std::int32_t* rows = schedule.rows + leaf.rows_begin;
    for (int i = 0; i < row_count; ++i) sum += column[1 + i] * permuted[rows[i]];
    store_column(leaf.column, sum * column[0], kEntryPrefetchDistance);
  }

  template <int kWidth>
  LDPS_INLINE void apply_forward(const Panel& panel, const Entry* factor) const {
    for (int k = 0; k < (kWidth > 0 ? kWidth : panel.width); ++k) {
      permuted[panel.first_column + k] += load_column(panel.first_column + k);
    }
    substitute_forward<kWidth>(panel, schedule.rows + panel.rows_begin,
                               factor + panel.factor_offset, permuted);
  }

  template <int kWidth>
  LDPS_INLINE void apply_backward(const Panel& panel, const Entry* factor) const {
    substitute_backward<kWidth>(panel, schedule.rows + panel.rows_begin,
                                factor + panel.factor_offset, permuted);
    for (int k = 0; k < (kWidth > 0 ? kWidth : panel.width); ++k) {
      store_column(panel.first_column + k, permuted[panel.first_column + k],
                   -kEntryPrefetchDistance);
    }
  }

  const EliminationSchedule schedule;
  double* x;
  Entry* permuted;  // by column; holds only updates until the column's panel loads it from `x`
};

// Implements SparseKernels::substitute.
template <class Entry>
void substitute(const EliminationSchedule& schedule, const void* forward_factor,
                const void* backward_factor, double* x, void* workspace) {
  const Substitution<Entry> substitution{schedule, x, static_cast<Entry*>(workspace)};
  LeafCursor cursor;
  const auto sweep_leaves = [&]<bool kIsForward>(const void* factor, int end) LDPS_INLINE_LAMBDA {
    visit_leaves(substitution.schedule, cursor, end,
                 [&]<int kRows>(const LeafCursor& leaf, int row_count) LDPS_INLINE_LAMBDA {
                   const Entry* column =
                       static_cast<const Entry*>(factor) + leaf.get_factor_offset();
                   prefetch_factor<kRows + 1>(column, kFactorPrefetchBytes);
                   kIsForward ? substitution.apply_leaf_forward(leaf, row_count, column)
                              : substitution.apply_leaf_backward(leaf, row_count, column);
                 });
  };
  if (forward_factor) {
    substitution.clear();
    for (int index = 0; index < schedule.panel_count; ++index) {
      const Panel& panel = schedule.panels[index];
      // In the order of `factorize`, so that both round alike.
      sweep_leaves.template operator()<true>(forward_factor, panel.leaves_end);
      dispatch_width(panel.width, [&]<int kWidth>() LDPS_INLINE_LAMBDA {
        substitution.template apply_forward<kWidth>(panel,
                                                    static_cast<const Entry*>(forward_factor));
      });
    }
  }
  for (int index = schedule.panel_count - 1; index >= 0; --index) {
    const Panel& panel = schedule.panels[index];
    dispatch_width(panel.width, [&]<int kWidth>() LDPS_INLINE_LAMBDA {
      substitution.template apply_backward<kWidth>(panel,
                                                   static_cast<const Entry*>(backward_factor));
    });
  }
  cursor = {};  // leaves are independent of each other, so they can ascend
  sweep_leaves.template operator()<false>(backward_factor, schedule.leaf_count);
}

}  // namespace ldps::flow::LDPS_ISA::sparse
