// The dense kernels that eliminate one panel of a front; schedule.h gives the storage formats.
//
// Off-diagonal entries are stored negated, so those of an M-matrix are ≥ 0 and all updates are
// additions. With the pivot d of column k, the factors hold −A(i, k)/√d and −A(k, i)/√d in row i,
// and 1/√d on the diagonal. The upper factor thus has the format of the lower, and one kernel
// computes either `factor` from itself and its `opposite`. For a symmetric matrix they are equal.
#pragma once

#include "flow/sparse/kernels/entries.h"

namespace ldps::flow::LDPS_ISA::sparse {

// No operand is shared between lanes, so a tile of n × n entries needs 2n loads for n² multiply-
// adds. Three is the least n that hides both the loads and the latency, and it fits 16 registers.
inline constexpr int kTileSize = 3;
// Rows of a panel that stay in the L1 cache while all columns of the update matrix pass.
inline constexpr int kRowBlockSize = kLanes > 8 ? 12 : 24;

// Returns 1/√pivot, or NaN if `pivot` is 0, negative or infinite.
template <class Entry>
LDPS_INLINE Entry compute_pivot_scale(Entry pivot) {
  return compute_sqrt(pivot) * (1 / pivot);
}

// Factorises the triangle of a panel. `sums` holds the sums of the lower factor's columns below
// the triangle, and is overwritten. Returns a vector that is NaN in lanes with an invalid pivot,
// and otherwise 0.
template <int kWidth, class Entry>
LDPS_INLINE Entry factorize_triangle(Entry* lower, Entry* upper, Entry* sums, int width) {
  Entry check{};
  const auto eliminate_column = [&](int k) LDPS_INLINE_LAMBDA {
    const auto update_entry = [k](Entry* row, const Entry* pivot_row) LDPS_INLINE_LAMBDA {
      Entry value = row[k];
      for (int j = 0; j < k; ++j) value += row[j] * pivot_row[j];
      return row[k] = value;
    };
    Entry* lower_row = lower + count_triangle_entries(k);
    Entry* upper_row = upper + count_triangle_entries(k);
    Entry pivot = update_entry(sums, upper_row);
    for (int i = k + 1; i < width; ++i) {
      pivot += update_entry(lower + count_triangle_entries(i), upper_row);
      if (upper != lower) update_entry(upper + count_triangle_entries(i), lower_row);
    }
    const Entry scale = compute_pivot_scale(pivot);
    check += scale * 0;
    lower_row[k] = upper_row[k] = scale;
    sums[k] *= scale;
    for (int i = k + 1; i < width; ++i) {
      lower[count_triangle_entries(i) + k] *= scale;
      if (upper != lower) upper[count_triangle_entries(i) + k] *= scale;
    }
  };
  if constexpr (kWidth > 0) {
    unroll_loop<kWidth>(eliminate_column);
  } else {
    for (int k = 0; k < width; ++k) eliminate_column(k);
  }
  return check;
}

// Completes kColumns columns from `column` on, in kRows rows of a panel below its triangle.
template <int kRows, int kColumns, class Entry>
LDPS_INLINE void solve_tile(Entry* rows, const Entry* opposite, std::int64_t width, int column) {
  Entry tile[kColumns][kRows];
  const Entry* pivot_rows[kColumns];
  unroll_loop<kColumns>([&](int j) LDPS_INLINE_LAMBDA {
    pivot_rows[j] = opposite + count_triangle_entries(column + j);
    unroll_loop<kRows>([&](int i)
                           LDPS_INLINE_LAMBDA { tile[j][i] = rows[i * width + column + j]; });
  });
  for (int k = 0; k < column; ++k) {
    unroll_loop<kColumns>([&](int j) LDPS_INLINE_LAMBDA {
      unroll_loop<kRows>(
          [&](int i) LDPS_INLINE_LAMBDA { tile[j][i] += rows[i * width + k] * pivot_rows[j][k]; });
    });
  }
  unroll_loop<kColumns>([&](int j) LDPS_INLINE_LAMBDA {
    unroll_loop<kRows>([&](int i) LDPS_INLINE_LAMBDA {
      unroll_loop<kColumns>([&](int k) LDPS_INLINE_LAMBDA {
        if (k < j) tile[j][i] += tile[k][i] * pivot_rows[j][column + k];
      });
      tile[j][i] *= pivot_rows[j][column + j];
    });
  });
  unroll_loop<kColumns>([&](int j) LDPS_INLINE_LAMBDA {
    unroll_loop<kRows>([&](int i)
                           LDPS_INLINE_LAMBDA { rows[i * width + column + j] = tile[j][i]; });
  });
}

// Completes `row_count` rows below the triangle of a panel, given the opposite factor's triangle.
template <int kWidth, class Entry>
LDPS_INLINE void solve_rows(Entry* rows, int row_count, const Entry* opposite, int width) {
  if constexpr (kWidth > 0) {
    for (int i = 0; i < row_count; ++i) solve_tile<1, kWidth>(rows + i * width, opposite, width, 0);
  } else {
    const auto solve_row_group = [&]<int kRows>(Entry* group) LDPS_INLINE_LAMBDA {
      int column = width % kTileSize;
      if (column == 1) solve_tile<kRows, 1>(group, opposite, width, 0);
      if (column == 2) solve_tile<kRows, 2>(group, opposite, width, 0);
      for (; column < width; column += kTileSize) {
        solve_tile<kRows, kTileSize>(group, opposite, width, column);
      }
    };
    std::int64_t i = 0;
    for (; i + kTileSize <= row_count; i += kTileSize) {
      solve_row_group.template operator()<kTileSize>(rows + i * width);
    }
    for (; i < row_count; ++i) solve_row_group.template operator()<1>(rows + i * width);
  }
}

// Computes the update matrix of a panel. Since it has no diagonal, its entry (i, j) for i ≥ j is
// the product of row i + 1 of `rows` and row j of `opposite_rows`.
template <int kWidth, class Entry>
struct UpdateKernel {
  const Entry* rows;
  const Entry* opposite_rows;
  Entry* update;
  std::int64_t row_count, width;
  bool is_accumulating;
  std::int64_t prefetched_count = 0;

  // Memory is otherwise idle during a wide panel's update, so each tile calls this.
  LDPS_INLINE void prefetch_next_panels() {
    constexpr int kEntriesPerTile = 4, kMaxEntries = 4096;
    if (prefetched_count == kMaxEntries) return;
    prefetch_factor<kEntriesPerTile>(rows + row_count * width,
                                     kFactorPrefetchBytes + prefetched_count * sizeof(Entry));
    prefetched_count += kEntriesPerTile;
  }

  // Computes the tiles of kColumns columns from `column` on, for rows in [begin, end). If kRows
  // equals kColumns and kIsDiagonal is set, omits the entries above the diagonal.
  template <int kRows, int kColumns, bool kIsDiagonal>
  LDPS_INLINE void compute_tiles(std::int64_t column, std::int64_t begin, std::int64_t end) {
    const std::int64_t depth = kWidth > 0 ? kWidth : width;
    const Entry* right = opposite_rows + column * depth;
    Entry* columns[kColumns];
    columns[0] = update + get_update_column_offset(row_count, column) - column;
    unroll_loop<kColumns - 1>([&](int j) LDPS_INLINE_LAMBDA {
      columns[j + 1] = columns[j] + (row_count - column - j - 1);
    });
    const auto for_each_entry = [](const auto& body) LDPS_INLINE_LAMBDA {
      unroll_loop<kColumns>([&](int j) LDPS_INLINE_LAMBDA {
        unroll_loop<kRows>([&](int i) LDPS_INLINE_LAMBDA {
          if (!kIsDiagonal || i >= j) body(i, j);
        });
      });
    };
    for (std::int64_t row = begin; row < end; row += kRows) {
      const Entry* left = rows + (row + 1) * depth;
      if (kWidth == 0) prefetch_next_panels();
      Entry tile[kColumns][kRows];
      for_each_entry([&](int i, int j)
                         LDPS_INLINE_LAMBDA { tile[j][i] = left[i * depth] * right[j * depth]; });
      for (std::int64_t k = 1; k < depth; ++k) {
        for_each_entry([&](int i, int j) LDPS_INLINE_LAMBDA {
          tile[j][i] += left[i * depth + k] * right[j * depth + k];
        });
      }
      if (kWidth == 0 && is_accumulating) {
        for_each_entry([&](int i, int j) LDPS_INLINE_LAMBDA { tile[j][i] += columns[j][row + i]; });
      }
      for_each_entry([&](int i, int j) LDPS_INLINE_LAMBDA { columns[j][row + i] = tile[j][i]; });
    }
  }

  // Computes the first kColumns columns, after which the size is a multiple of kTileSize.
  template <int kColumns>
  LDPS_INLINE void compute_leading_columns() {
    compute_tiles<kColumns, kColumns, true>(0, 0, kColumns);
    compute_tiles<kTileSize, kColumns, false>(0, kColumns, row_count);
  }

  LDPS_INLINE void compute() {
    const std::int64_t first = std::uint32_t(row_count) % kTileSize;
    if (first == 1) compute_leading_columns<1>();
    if (first == 2) compute_leading_columns<2>();
    for (std::int64_t begin = first, end; begin < row_count; begin = end) {
      end = kWidth > 0 || begin + kRowBlockSize > row_count ? row_count : begin + kRowBlockSize;
      for (std::int64_t column = first; column < end; column += kTileSize) {
        std::int64_t row = begin;
        if (column >= begin) {
          row = column + kTileSize;
          compute_tiles<kTileSize, kTileSize, true>(column, column, row);
        }
        compute_tiles<kTileSize, kTileSize, false>(column, row, end);
      }
    }
  }
};

}  // namespace ldps::flow::LDPS_ISA::sparse
