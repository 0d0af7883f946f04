// The symbolic factorisation, which all matrices with one graph share.
#pragma once

#include "flow/sparse/graph.h"
#include "flow/sparse/schedule.h"

namespace ldps::flow {

// Owns the arrays of a EliminationSchedule.
struct SymbolicFactors {
  // The arguments are those of SparsePattern.
  SymbolicFactors(int node_count, std::span<const std::int32_t> first,
                  std::span<const std::int32_t> second);

  EliminationSchedule get_schedule() const;

  Indices order, rows, parent_rows;
  std::vector<Panel> panels;
  std::vector<MatrixEntry> entries;
  std::vector<std::uint8_t> leaf_row_counts;
  std::vector<Addition> additions;
  std::int64_t factor_size = 0, stack_size = 0;
  int leaf_entry_count = 0;
  double multiply_add_count = 0;  // for one triangular factor
};

}  // namespace ldps::flow
