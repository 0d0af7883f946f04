#include "core/linear_algebra.h"

// Without these, Eigen would choose its block sizes, and so its rounding, by the machine.
#define EIGEN_DONT_PARALLELIZE
#define EIGEN_NO_CPUID

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <numeric>

namespace ldps {
namespace {

using Eigen::MatrixXd, Eigen::MatrixXf;

// Eigen's default order is column-major, so a row-major matrix maps as its transpose.
Eigen::Map<MatrixXf> map_transposed(Matrix& matrix) {
  return {matrix.values.data(), matrix.cols, matrix.rows};
}

Eigen::Map<const MatrixXf> map_transposed(const Matrix& matrix) {
  return {matrix.values.data(), matrix.cols, matrix.rows};
}

// Calls process(first, block) with the transpose of each block of columns, in double precision.
template <class Process>
void for_each_block(const Matrix& matrix, const Process& process) {
  constexpr Index kBlockSize = 1024;
  for (Index first = 0; first < matrix.cols; first += kBlockSize) {
    const Index count = std::min(kBlockSize, matrix.cols - first);
    process(first, MatrixXd(map_transposed(matrix).middleRows(first, count).cast<double>()));
  }
}

// The projection of `project_on_singular_vectors`, with an eigenproblem of size source.rows().
MatrixXd project_wide_matrix(const MatrixXd& target, const MatrixXd& source,
                             double energy_fraction) {
  const MatrixXd gram = source * source.transpose();
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(gram);
  const Eigen::VectorXd& energies = solver.eigenvalues();  // σ², ascending
  Index rank = 0;
  for (double energy = 0; rank < energies.size() && energy < energy_fraction * gram.trace();) {
    energy += energies[energies.size() - ++rank];
  }
  const MatrixXd u = solver.eigenvectors().rightCols(rank);
  MatrixXd v = source.transpose() * u;
  v.colwise().normalize();
  const MatrixXd target_v = target * v;
  const MatrixXd coefficients = u.transpose() * target_v;
  const MatrixXd u_coefficients = u * coefficients;
  return u_coefficients * v.transpose();
}

// Returns the covariance of the rows of `samples` · diag(scales), shrunk towards I.
MatrixXd compute_covariance(const Matrix& samples, const Eigen::VectorXd& scales,
                            double prior_weight) {
  MatrixXd columns = map_transposed(samples).cast<double>();
  const Eigen::VectorXd mean = columns.rowwise().mean();
  columns = scales.asDiagonal() * (columns.colwise() - mean);
  MatrixXd scatter = columns * columns.transpose();
  scatter.diagonal().array() += prior_weight;
  return scatter / (double(samples.rows) + prior_weight);
}

// Returns the eigenvalues of a positive definite matrix, which rounding may have made negative.
Eigen::ArrayXd get_positive_eigenvalues(const Eigen::SelfAdjointEigenSolver<MatrixXd>& solver) {
  return solver.eigenvalues().array().max(1e-15 * solver.eigenvalues().maxCoeff());
}

MatrixXd compute_power(const Eigen::SelfAdjointEigenSolver<MatrixXd>& solver, double exponent) {
  const Eigen::VectorXd powers = get_positive_eigenvalues(solver).pow(exponent);
  const MatrixXd scaled = solver.eigenvectors() * powers.asDiagonal();
  return scaled * solver.eigenvectors().transpose();
}

// Returns outer · inner · outer.
MatrixXd apply_congruence(const MatrixXd& outer, const MatrixXd& inner) {
  const MatrixXd left = outer * inner;
  return left * outer;
}

}  // namespace

double sum_squares(std::span<const float> values) {
  return std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(),
                               [](double value) { return value * value; });
}

void scale_rows(Matrix& matrix, std::span<const float> factors) {
  for (Index i = 0; i < matrix.rows; ++i) map_transposed(matrix).col(i) *= factors[i];
}

void scale_columns(Matrix& matrix, std::span<const float> factors) {
  map_transposed(matrix).array().colwise() *=
      Eigen::Map<const Eigen::ArrayXf>(factors.data(), matrix.cols);
}

Matrix multiply_matrices(const Matrix& a, const Matrix& b) {
  Matrix product(a.rows, b.cols);
  map_transposed(product).noalias() = map_transposed(b) * map_transposed(a);
  return product;
}

Matrix multiply_transposed(const Matrix& a, const Matrix& b) {
  Matrix product(a.rows, b.rows);
  map_transposed(product).noalias() = map_transposed(b).transpose() * map_transposed(a);
  return product;
}

void subtract_product(Matrix& target, const Matrix& a, const Matrix& b) {
  map_transposed(target).noalias() -= map_transposed(b) * map_transposed(a);
}

std::vector<double> compute_gram(const Matrix& matrix) {
  std::vector<double> values(matrix.rows * matrix.rows);
  Eigen::Map<MatrixXd> gram(values.data(), matrix.rows, matrix.rows);
  for_each_block(matrix, [&](Index, const MatrixXd& block) {
    gram.selfadjointView<Eigen::Lower>().rankUpdate(block.transpose());
  });
  gram.triangularView<Eigen::StrictlyUpper>() = gram.transpose();
  return values;
}

TruncatedSvd compute_truncated_svd(const Matrix& matrix, double max_squared_error) {
  std::vector<double> gram_values = compute_gram(matrix);
  const MatrixXd gram = Eigen::Map<MatrixXd>(gram_values.data(), matrix.rows, matrix.rows);
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(gram);
  const Eigen::VectorXd energies = solver.eigenvalues().reverse().cwiseMax(0);
  // Smaller eigenvalues are rounding errors.
  max_squared_error = std::max(max_squared_error, 1e-14 * gram.trace());
  Index rank = matrix.rows;
  for (double error = 0; rank > 1 && (error += energies[rank - 1]) <= max_squared_error;) --rank;

  TruncatedSvd svd{Matrix(rank, matrix.rows), Matrix(rank, matrix.cols), {}};
  MatrixXd vectors = solver.eigenvectors().rightCols(rank).rowwise().reverse();
  map_transposed(svd.left) = vectors.cast<float>();
  for (Index k = 0; k < rank; ++k) {
    svd.singular_values.push_back(float(std::sqrt(energies[k])));
    if (energies[k] > 0) vectors.col(k) /= std::sqrt(energies[k]);
  }
  for_each_block(matrix, [&](Index first, const MatrixXd& block) {
    const MatrixXd product = block * vectors;
    map_transposed(svd.right).middleRows(first, block.rows()) = product.cast<float>();
  });
  return svd;
}

PrincipalAxes fit_covariance(const Matrix& positions, const Matrix& gradients,
                             std::span<const float> prior_stds, double prior_weight) {
  using Eigensolver = Eigen::SelfAdjointEigenSolver<MatrixXd>;
  const Index size = positions.cols;
  const Eigen::VectorXd scales =
      Eigen::Map<const Eigen::VectorXf>(prior_stds.data(), size).cast<double>();
  const MatrixXd c = compute_covariance(positions, scales.cwiseInverse(), prior_weight);
  const Eigensolver f(compute_covariance(gradients, scales, prior_weight));
  // Σ = F^(−½) (F^½ C F^½)^½ F^(−½), the geometric mean of C and F⁻¹.
  const Eigensolver inner(apply_congruence(compute_power(f, 0.5), c));
  const MatrixXd scaled = apply_congruence(compute_power(f, -0.5), compute_power(inner, 0.5));
  const Eigensolver solver(MatrixXd(scales.asDiagonal() * scaled * scales.asDiagonal()));

  PrincipalAxes result{Matrix(size, size), {}};
  map_transposed(result.axes) = solver.eigenvectors().cast<float>();
  for (const double variance : get_positive_eigenvalues(solver))
    result.stds.push_back(float(std::sqrt(variance)));
  return result;
}

double invert_positive_definite(std::vector<double>& matrix, Index size) {
  Eigen::Map<MatrixXd> view(matrix.data(), size, size);
  const Eigen::LLT<MatrixXd> factorization(view);
  if (factorization.info() != Eigen::Success) {
    view.setConstant(NAN);
    return NAN;
  }
  // L⁻ᵀ L⁻¹ by blocks of columns. Skipping the zeros of L⁻¹ saves two thirds of a general solve.
  constexpr Index kBlockSize = 64;
  const MatrixXd& factor = factorization.matrixLLT();
  for (Index first = 0; first < size; first += kBlockSize) {
    const Index height = size - first, width = std::min(kBlockSize, height);
    const auto lower = factor.bottomRightCorner(height, height).triangularView<Eigen::Lower>();
    MatrixXd columns = MatrixXd::Identity(height, width);
    lower.solveInPlace(columns);
    lower.transpose().solveInPlace(columns);
    view.block(first, first, height, width) = columns;
  }
  view.triangularView<Eigen::StrictlyUpper>() = view.transpose();
  return 2 * factor.diagonal().array().log().sum();
}

void project_on_singular_vectors(float* target, const float* source, Index rows, Index cols,
                                 double energy_fraction) {
  // The projection commutes with transposition, so it takes whichever orientation is wide.
  Eigen::Map<MatrixXf> target_view(target, cols, rows);
  MatrixXd wide_target = target_view.cast<double>();
  MatrixXd wide_source = Eigen::Map<const MatrixXf>(source, cols, rows).cast<double>();
  if (!wide_source.allFinite() || wide_source.isZero(0)) {
    target_view.setZero();
    return;
  }
  if (cols > rows) {
    wide_target.transposeInPlace();
    wide_source.transposeInPlace();
  }
  MatrixXd projection = project_wide_matrix(wide_target, wide_source, energy_fraction);
  if (cols > rows) projection.transposeInPlace();
  target_view = projection.cast<float>();
}

}  // namespace ldps
