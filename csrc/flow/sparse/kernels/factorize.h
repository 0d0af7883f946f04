// The numeric multifrontal factorisation.
#pragma once

#include "flow/sparse/kernels/dense.h"
#include "flow/sparse/kernels/substitute.h"

namespace ldps::flow::LDPS_ISA::sparse {

// Side 0 is the lower triangle of the matrix, and side 1, unless it is symmetric, the upper.
template <class Entry>
struct FrontalElimination {
  const EliminationSchedule schedule;
  const double* column_sums;
  const double* values[2];  // for an edge that is not reversed
  Entry* factors[2];
  Entry* stacks[2];
  int side_count;
  Substitution<Entry> substitution;  // unless its `x` is null

  // Returns entry `index` of the matrix.
  LDPS_INLINE Entry load_matrix_entry(std::int64_t index, int side) const {
    if (index + kEntryPrefetchDistance < schedule.entry_count) {
      const MatrixEntry next = schedule.entries[index + kEntryPrefetchDistance];
      prefetch_entry(values[side ^ next.is_reversed], next.edge);
    }
    const MatrixEntry entry = schedule.entries[index];
    return load_entry<Entry>(values[side ^ entry.is_reversed], entry.edge);
  }

  LDPS_INLINE Entry load_column_sum(std::int64_t column) const {
    if (column + kEntryPrefetchDistance < schedule.node_count) {
      prefetch_entry(column_sums, schedule.order[column + kEntryPrefetchDistance]);
    }
    return load_entry<Entry>(column_sums, schedule.order[column]);
  }

  // Eliminates the panel's leaves, and advances `cursor`. Returns a vector as factorize_triangle
  // does.
  template <int kSideCount>
  __attribute__((noinline)) Entry eliminate_leaves(const Panel& panel, LeafCursor& cursor) const {
    Entry check{};
    std::int64_t update_offset = panel.leaf_update_offset;
    visit_leaves(schedule, cursor, panel.leaves_end,
                 [&]<int kRows>(const LeafCursor leaf, int row_count) LDPS_INLINE_LAMBDA {
                   Entry columns[kSideCount][1 + (kRows > 0 ? kRows : kMaxLeafRowCount)];
                   const Entry sum = load_column_sum(leaf.column);
                   Entry pivot = sum;
                   for (int i = 0; i < row_count; ++i) {
                     unroll_loop<kSideCount>([&](int side) LDPS_INLINE_LAMBDA {
                       columns[side][1 + i] = -load_matrix_entry(leaf.rows_begin + i, side);
                     });
                     pivot += columns[0][1 + i];
                   }
                   const Entry scale = compute_pivot_scale(pivot);
                   check += scale * 0;
                   unroll_loop<kSideCount>([&](int side) LDPS_INLINE_LAMBDA {
                     Entry* target = factors[side] + leaf.get_factor_offset();
                     prefetch_factor<kRows + 1>(target, kFactorPrefetchBytes);
                     target[0] = columns[side][0] = scale;
                     for (int i = 1; i <= row_count; ++i) target[i] = columns[side][i] *= scale;
                   });
                   unroll_loop<kSideCount>([&](int side) LDPS_INLINE_LAMBDA {
                     compute_leaf_update(columns[side] + 1, columns[kSideCount - 1 - side] + 1,
                                         side == 0 ? sum * scale : Entry{}, row_count,
                                         stacks[side] + update_offset);
                   });
                   update_offset += count_triangle_entries(row_count);
                   if (substitution.x) substitution.apply_leaf_forward(leaf, row_count, columns[0]);
                 });
    return check;
  }

  __attribute__((noinline)) static void apply_additions(const Addition* additions, int count,
                                                        const Entry* source, Entry* target) {
    constexpr std::int64_t kUnitBytes = sizeof(Entry) / Addition::kScale;
    const auto* source_bytes = reinterpret_cast<const char*>(source);
    auto* target_bytes = reinterpret_cast<char*>(target);
    for (const Addition* end = additions + count; additions < end; ++additions) {
      *reinterpret_cast<Entry*>(target_bytes + additions->target * kUnitBytes) +=
          *reinterpret_cast<const Entry*>(source_bytes + additions->source * kUnitBytes);
    }
  }

  // Sets the panel to the entries of the matrix.
  LDPS_INLINE void load_matrix(const Panel& panel, int width, int entries_begin, int side) const {
    Entry* target = factors[side] + panel.factor_offset;
    Entry* sums = target + get_panel_row_offset(width, width + panel.row_count);
    for (Entry* entry = target; entry < sums; entry += 2) {  // may clear one of `sums`
      prefetch_factor<2>(entry, kFactorPrefetchBytes);
      entry[0] = entry[1] = Entry{};
    }
    for (int k = 0; k < width; ++k) {
      sums[k] = side == 0 ? load_column_sum(panel.first_column + k) : Entry{};
    }
    for (int i = entries_begin; i < panel.entries_end; ++i) {
      target[schedule.entries[i].offset] -= load_matrix_entry(i, side);
    }
  }

  // Adds the leading columns of the previous panel's update matrix to the panel.
  LDPS_INLINE void add_previous_update(const Panel& panel, int side) const {
    const int width = panel.width, front_size = width + panel.row_count;
    const Entry* source = stacks[side] + (&panel)[-1].update_offset;
    for (int i = 1; i <= front_size; ++i) {
      Entry* row = factors[side] + panel.factor_offset + get_panel_row_offset(width, i);
      const Entry* entry = source + i - 1;
      for (int j = 0; j < i && j < width; entry += front_size - ++j) row[j] += *entry;
    }
  }

  // Adds the columns of the children's update matrices that belong to the panel.
  LDPS_INLINE void add_children_to_panel(const Panel& panel, int width, int side) const {
    Entry* target = factors[side] + panel.factor_offset;
    for (int index = panel.last_child; index >= 0;) {
      const Panel& child = schedule.panels[index];
      const std::int32_t* rows = schedule.parent_rows + child.rows_begin;
      const Entry* source = stacks[side] + child.update_offset;
      const int row_count = child.row_count;
      for (int j = 0; rows[j] < width; ++j) {
        Entry* column = target + rows[j];
        int i = j + 1;
        for (; rows[i] < width; ++i) column[count_triangle_entries(rows[i])] += *source++;
        const std::int64_t shift = count_triangle_entries(width - 1);
        for (; i <= row_count; ++i) column[std::int64_t{rows[i]} * width - shift] += *source++;
      }
      index = child.previous_sibling;
    }
  }

  // Adds their other columns to the panel's update matrix.
  LDPS_INLINE void add_children_to_update(const Panel& panel, int width, int side) const {
    Entry* target = stacks[side] + panel.update_offset;
    for (int index = panel.last_child; index >= 0;) {
      const Panel& child = schedule.panels[index];
      const std::int32_t* rows = schedule.parent_rows + child.rows_begin;
      const int row_count = child.row_count;
      int j = 0;
      while (rows[j] < width) ++j;
      const Entry* source =
          stacks[side] + child.update_offset + get_update_column_offset(row_count, j);
      for (; j < row_count; ++j) {
        const std::int64_t offset =
            get_update_column_offset(panel.row_count, rows[j] - width) - rows[j] - 1;
        for (int i = j + 1; i <= row_count; ++i) target[offset + rows[i]] += *source++;
      }
      index = child.previous_sibling;
    }
  }

  // Returns the result of factorize_triangle.
  template <int kWidth>
  __attribute__((noinline)) Entry eliminate(const Panel& panel, int entries_begin) const {
    const Addition* additions = schedule.additions + panel.additions_begin;
    const int width = kWidth > 0 ? kWidth : panel.width, row_count = panel.row_count;
    for (int side = 0; side < side_count; ++side) {
      load_matrix(panel, width, entries_begin, side);
      if (kWidth == 0 && panel.is_continuation) add_previous_update(panel, side);
      add_children_to_panel(panel, width, side);
      apply_additions(additions, panel.panel_addition_count, stacks[side] + panel.source_offset,
                      factors[side] + panel.factor_offset);
    }
    const std::int64_t rows_offset = panel.factor_offset + count_triangle_entries(width);
    Entry sums[kWidth > 0 ? kWidth : kMaxPanelWidth];
    const Entry* row = factors[0] + rows_offset;
    for (int k = 0; k < width; ++k) sums[k] = row[k];
    for (int i = 0; i < row_count; ++i) {
      row += width;
      for (int k = 0; k < width; ++k) sums[k] += row[k];
    }
    const Entry check = factorize_triangle<kWidth>(factors[0] + panel.factor_offset,
                                                   factors[1] + panel.factor_offset, sums, width);
    for (int side = 0; side < side_count; ++side) {
      solve_rows<kWidth>(factors[side] + rows_offset, row_count + 1,
                         factors[1 - side] + panel.factor_offset, width);
    }
    if (substitution.x) substitution.template apply_forward<kWidth>(panel, factors[0]);
    for (int side = 0; side < side_count; ++side) {
      UpdateKernel<kWidth, Entry>{.rows = factors[side] + rows_offset,
                                  .opposite_rows = factors[1 - side] + rows_offset,
                                  .update = stacks[side] + panel.update_offset,
                                  .row_count = row_count,
                                  .width = width,
                                  .is_accumulating = panel.is_continuation}
          .compute();
      add_children_to_update(panel, width, side);
      apply_additions(additions + panel.panel_addition_count, panel.update_addition_count,
                      stacks[side] + panel.source_offset, stacks[side] + panel.update_offset);
    }
    return check;
  }

  LDPS_INLINE Entry factorize() const {
    Entry check{};
    LeafCursor leaf;
    int entries_begin = schedule.leaf_entry_count;
    for (int index = 0; index < schedule.panel_count; ++index) {
      const Panel& panel = schedule.panels[index];
      if (index + 2 < schedule.panel_count) {
        __builtin_prefetch(schedule.additions + (&panel)[2].additions_begin);
      }
      if (leaf.column < panel.leaves_end) {
        check +=
            side_count == 1 ? eliminate_leaves<1>(panel, leaf) : eliminate_leaves<2>(panel, leaf);
      }
      dispatch_width(panel.width, [&]<int kWidth>() LDPS_INLINE_LAMBDA {
        check += eliminate<kWidth>(panel, entries_begin);
      });
      entries_begin = panel.entries_end;
    }
    return check;
  }
};

// Implements SparseKernels::factorize.
template <class Entry>
std::uint32_t factorize(const EliminationSchedule& schedule, const double* column_sums,
                        const double* upper, const double* lower, void* lower_factor,
                        void* upper_factor, double* x, void* workspace) {
  Entry* permuted = static_cast<Entry*>(workspace);
  Entry* stack = permuted + schedule.node_count;
  const FrontalElimination<Entry> elimination{
      .schedule = schedule,
      .column_sums = column_sums,
      .values = {lower, upper},
      .factors = {static_cast<Entry*>(lower_factor), static_cast<Entry*>(upper_factor)},
      .stacks = {stack, stack + schedule.stack_size},
      .side_count = lower_factor == upper_factor ? 1 : 2,
      .substitution = {schedule, x, permuted}};
  if (x) elimination.substitution.clear();
  const Entry check = elimination.factorize();
  std::uint32_t failed = 0;
  for (unsigned lane = 0; lane < sizeof(check) / sizeof(check[0]); ++lane) {
    // GCC 12's UBSan miscompiles a vector subscript in the operand of a shift.
    if (check[lane] != 0) failed |= 1u << lane;
  }
  return failed;
}

}  // namespace ldps::flow::LDPS_ISA::sparse
