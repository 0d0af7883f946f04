// A block of a CsrMatrix on a device, with its transpose.
#pragma once

#include "backends/backend.h"
#include "core/csr_matrix.h"

namespace ldps {

// Storing the transpose makes both products row-wise, so neither needs atomic additions.
class SparseOperator {
 public:
  // Uploads A, the columns [first_column, first_column + column_count) of `matrix`.
  SparseOperator(Stream& stream, const CsrMatrix& matrix, Index first_column, Index column_count);

  bool is_empty() const { return matrix_.row_count == 0; }

  void add_product(const Tensor& out, const Tensor& x) const;             // out += A x
  void add_transposed_product(const Tensor& out, const Tensor& x) const;  // out += Aᵀ x

 private:
  Stream& stream_;
  SparseMatrix matrix_, transpose_;
};

}  // namespace ldps
