// A sparse matrix on the host, in compressed sparse row (CSR) format.
#pragma once

#include <cstdint>
#include <vector>

#include "core/manifest.h"

namespace ldps {

struct CsrMatrix {
  // Row r has the entries [row_offsets[r], row_offsets[r + 1]) of `columns` and `values`.
  std::vector<std::int32_t> row_offsets{0};
  std::vector<std::int32_t> columns;
  std::vector<float> values;

  Index get_row_count() const { return Index(row_offsets.size()) - 1; }

  // Appends an entry to the row that `finish_row` will close.
  void add_entry(Index column, float value) {
    columns.push_back(std::int32_t(column));
    values.push_back(value);
  }
  void finish_row() { row_offsets.push_back(std::int32_t(columns.size())); }
};

}  // namespace ldps
