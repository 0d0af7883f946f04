// Dense factorisations on the host. They use Eigen on one thread with fixed block sizes, so results
// depend on neither the thread count nor the processor's caches.
#pragma once

#include <span>
#include <vector>

#include "core/manifest.h"

namespace ldps {

// Row-major.
struct Matrix {
  Index rows = 0, cols = 0;
  std::vector<float> values;

  Matrix(Index rows = 0, Index cols = 0) : rows(rows), cols(cols), values(rows * cols) {}
  explicit Matrix(std::span<const float> row)
      : rows(1), cols(Index(row.size())), values(row.begin(), row.end()) {}

  float* operator[](Index row) { return values.data() + row * cols; }
  const float* operator[](Index row) const { return values.data() + row * cols; }
  std::span<const float> get_row(Index row) const { return {(*this)[row], size_t(cols)}; }
  void resize_rows(Index row_count) { values.resize((rows = row_count) * cols); }
  void append_rows(const Matrix& other) {
    values.insert(values.end(), other.values.begin(), other.values.end());
    rows += other.rows;
  }
};

double sum_squares(std::span<const float> values);
void scale_rows(Matrix& matrix, std::span<const float> factors);
void scale_columns(Matrix& matrix, std::span<const float> factors);
Matrix multiply_matrices(const Matrix& a, const Matrix& b);               // a b
Matrix multiply_transposed(const Matrix& a, const Matrix& b);             // a bᵀ
void subtract_product(Matrix& target, const Matrix& a, const Matrix& b);  // target −= a b
std::vector<double> compute_gram(const Matrix& matrix);  // matrix · matrixᵀ, in double precision

// matrix ≈ leftᵀ · diag(singular_values) · right, with the largest singular value first. The rows
// of `left` and of `right` are orthonormal, except for rows of zeros in a matrix of zeros.
struct TruncatedSvd {
  Matrix left, right;
  std::vector<float> singular_values;
};

// Truncates at the lowest rank, at least 1, whose squared Frobenius error is at most
// `max_squared_error`. It decomposes matrix · matrixᵀ in double precision, so it suits few rows.
TruncatedSvd compute_truncated_svd(const Matrix& matrix, double max_squared_error);

// A covariance with the standard deviation `stds[k]` along row k of `axes`, which are orthonormal.
struct PrincipalAxes {
  Matrix axes;
  std::vector<float> stds;
};

// Returns the Σ that solves Σ F Σ = C, where C and F are the sample covariances of the rows of
// `positions` and of `gradients` (of a negative log density). That is exact for a Gaussian density.
// The estimate is shrunk towards diag(prior_stds²), which counts as `prior_weight` rows.
PrincipalAxes fit_covariance(const Matrix& positions, const Matrix& gradients,
                             std::span<const float> prior_stds, double prior_weight);

// Inverts the size × size `matrix` in place, and returns the logarithm of its determinant. Both are
// NaN if `matrix` is not positive definite.
double invert_positive_definite(std::vector<double>& matrix, Index size);

// target ← U Uᵀ target V Vᵀ, where U and V are the fewest singular vectors of `source` that hold
// `energy_fraction` of its squared norm. Both matrices are row-major, rows × cols. A `source` that
// is not finite gives zeros.
void project_on_singular_vectors(float* target, const float* source, Index rows, Index cols,
                                 double energy_fraction);

}  // namespace ldps
