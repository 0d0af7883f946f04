#include "backends/sparse_operator.h"

#include <cstring>
#include <numeric>

namespace ldps {
namespace {

struct Entry {
  std::int32_t row, column;
  float value;
};

// `entries` must be sorted by row.
SparseMatrix upload_entries(Stream& stream, const std::vector<Entry>& entries) {
  if (entries.empty()) return {};
  std::vector<std::int32_t> row_offsets, rows, columns;
  std::vector<float> values;
  for (const Entry& entry : entries) {
    if (rows.empty() || rows.back() != entry.row) {
      rows.push_back(entry.row);
      row_offsets.push_back(std::int32_t(values.size()));
    }
    columns.push_back(entry.column);
    values.push_back(entry.value);
  }
  row_offsets.push_back(std::int32_t(values.size()));

  std::vector<float> index_bits(row_offsets.size() + rows.size() + columns.size());
  float* destination = index_bits.data();
  for (const auto* indices : {&row_offsets, &rows, &columns}) {
    std::memcpy(destination, indices->data(), indices->size() * sizeof(float));
    destination += indices->size();
  }
  return {Index(rows.size()), stream.upload_constant(index_bits), stream.upload_constant(values)};
}

// Returns the transpose's entries, sorted by row.
std::vector<Entry> transpose_entries(const std::vector<Entry>& entries, Index column_count) {
  if (entries.empty()) return {};
  std::vector<std::int32_t> offsets(column_count);
  for (const Entry& entry : entries) ++offsets[entry.column];
  std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), 0);
  std::vector<Entry> result(entries.size());
  for (const auto& [row, column, value] : entries) result[offsets[column]++] = {column, row, value};
  return result;
}

}  // namespace

SparseOperator::SparseOperator(Stream& stream, const CsrMatrix& matrix, Index first_column,
                               Index column_count)
    : stream_(stream) {
  std::vector<Entry> entries;
  for (std::int32_t row = 0; row < matrix.get_row_count(); ++row) {
    for (std::int32_t i = matrix.row_offsets[row]; i < matrix.row_offsets[row + 1]; ++i) {
      const Index column = matrix.columns[i] - first_column;
      if (column < 0 || column >= column_count) continue;
      entries.push_back({row, std::int32_t(column), matrix.values[i]});
    }
  }
  matrix_ = upload_entries(stream, entries);
  transpose_ = upload_entries(stream, transpose_entries(entries, column_count));
}

void SparseOperator::add_product(const Tensor& out, const Tensor& x) const {
  if (!is_empty()) stream_.add_sparse_product(out, x, matrix_);
}

void SparseOperator::add_transposed_product(const Tensor& out, const Tensor& x) const {
  if (!is_empty()) stream_.add_sparse_product(out, x, transpose_);
}

}  // namespace ldps
