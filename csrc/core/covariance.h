// A covariance matrix of errors and its whitening transform, on the host in double precision.
// See docs/explanation/method.md.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/csr_matrix.h"
#include "core/linear_algebra.h"

namespace ldps {

// Σ = diag(row_std²) + Σₖ uₖ uₖᵀ + Φ K Φᵀ + the off-diagonal entries of `dense`.
struct Covariance {
  // A sparse column uₖ: one standard normal error that its rows share.
  struct Factor {
    std::vector<Index> rows;
    std::vector<double> values;
  };

  // Φ K Φᵀ: errors that are interpolated from a few correlated variables.
  struct Field {
    CsrMatrix loadings;              // Φ: (rows, size)
    Index size;                      // the number of variables
    std::vector<double> covariance;  // K: (size, size), positive definite
  };

  std::vector<double> row_std;
  std::vector<Factor> factors{};
  std::span<const double> dense{};  // (rows, rows) and symmetric, or empty; not owned
  std::shared_ptr<const Field> field{};

  Index get_row_count() const { return Index(row_std.size()); }
  bool is_diagonal() const { return factors.empty() && dense.empty() && !field; }
  std::vector<double> compute_marginal_std() const;  // √diag(Σ)
  std::vector<double> compute_column(Index row) const;
};

// Whether the symmetric size × size `matrix` is positive definite without its rows of zeros, by a
// margin above rounding errors.
bool is_positive_definite(std::span<const double> matrix, Index size);

// W = F · T · diag(weights), where WᵀW is the inverse of Σ restricted to the included rows. W is
// zero in the row and the column of an excluded row, which is therefore marginalised. T whitens Σ
// without its field, and is
//   - the identity if that is diagonal;
//   - an inverse Cholesky factor if Σ has a dense term;
//   - otherwise symmetric and block diagonal, in time and memory that are linear in the rows.
// F = I + P C Pᵀ whitens the field, with a sparse P = T · diag(weights) · Φ and a small dense C.
class Whitening {
 public:
  // On `rows`, T = I − Σₖ (1 − gains[k]) vₖ vₖᵀ, with orthonormal vₖ and gains in (0, 1).
  struct Block {
    std::vector<Index> rows;
    std::vector<double> vectors{};  // (gains, rows)
    std::vector<double> gains{};
  };

  // `covariance.row_std` must be positive in each included row.
  Whitening(Covariance covariance, const std::vector<bool>& is_excluded);

  const Covariance& get_covariance() const { return covariance_; }
  const std::vector<double>& get_weights() const { return weights_; }  // 1 / row_std, or 0
  const std::vector<Block>& get_blocks() const { return blocks_; }
  // Returns Tᵀ in row-major order if Σ has a dense term; otherwise it is empty.
  const std::vector<double>& get_dense_transpose() const { return dense_transpose_; }
  // P and C, if Σ has a field.
  const CsrMatrix& get_field_basis() const { return field_.basis; }
  const std::vector<double>& get_field_coupling() const { return field_.coupling; }
  // Returns tr(Σ⁻¹ Φ K Φᵀ): the field's part of the expected χ².
  double get_field_trace() const { return field_.trace; }

  // Each replaces x, which has one entry per row.
  void whiten(std::span<double> x) const;             // by W x
  void whiten_transposed(std::span<double> x) const;  // by Wᵀ x
  void unwhiten(std::span<double> x) const;           // by W⁻¹ x, which is 0 in excluded rows
  Matrix multiply_rows(const Matrix& matrix) const;   // returns matrix · W

  // Returns ‖W u‖². `rows` must be a single row, or those of one of Σ's factors.
  double compute_squared_norm(std::span<const Index> rows, std::span<const double> values) const;
  // Returns ‖W eᵢ‖ for each row i: 1 / its error's standard deviation given all the other errors.
  std::vector<double> compute_column_norms() const;

 private:
  struct FieldFactors {
    CsrMatrix basis;       // P
    CsrMatrix projection;  // diag(weights) · Tᵀ P
    // The matrices that take the place of C in F, F⁻¹ and F².
    std::vector<double> coupling, inverse_coupling, squared_coupling;
    double trace = 0;
  };

  void factorize_blocks();
  void factorize_dense();
  void factorize_field();
  CsrMatrix whiten_columns(const CsrMatrix& matrix, bool is_transposed) const;
  void apply_field(std::span<double> x, std::span<const double> coupling) const;
  double compute_local_squared_norm(std::span<const Index> rows,
                                    std::span<const double> values) const;
  void apply_blocks(std::span<double> x, bool is_inverse) const;

  Covariance covariance_;
  std::vector<double> weights_, dense_transpose_;
  std::vector<Block> blocks_;
  FieldFactors field_;
  // Each row's index in `blocks_` (−1 if it has none), and its index in that block's `rows`.
  std::vector<Index> block_indices_, indices_in_block_;
};

}  // namespace ldps
