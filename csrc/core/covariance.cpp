#include "core/covariance.h"

// As in linear_algebra.cpp, so that rounding does not depend on the machine.
#define EIGEN_DONT_PARALLELIZE
#define EIGEN_NO_CPUID

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "core/text.h"

namespace ldps {
namespace {

using Doubles = std::vector<double>;
using Eigen::MatrixXd, Eigen::VectorXd;

// A row's least variance given the preceding rows, as a fraction of its own.
constexpr double kMinPivot = 1e-12;
// A block omits directions whose shared variance is below this, in units of row_std².
constexpr double kMinSharedVariance = 1e-9;
// The limit of a block's rows × factors × min(rows, factors), which takes a few seconds.
constexpr double kMaxBlockCost = 1e10;
constexpr Index kPanelWidth = 128;  // columns per dense product or triangular solve

Eigen::Map<VectorXd> map_vector(std::span<double> x) { return {x.data(), Index(x.size())}; }

Eigen::Map<const MatrixXd> map_columns(std::span<const double> values, Index row_count) {
  return {values.data(), row_count, Index(values.size()) / row_count};
}

// Replaces the lower triangle of `matrix` by its Cholesky factor. Returns false if there is none.
bool factorize_in_place(MatrixXd& matrix) {
  const Eigen::LLT<Eigen::Ref<MatrixXd>> factorization(matrix);
  return factorization.info() == Eigen::Success &&
         (matrix.diagonal().array().square() > kMinPivot).all();
}

// Returns a label for each row, which is equal for rows that a chain of factors connects.
std::vector<Index> label_components(const Covariance& covariance) {
  std::vector<Index> parents(covariance.get_row_count());
  std::iota(parents.begin(), parents.end(), 0);
  const auto find_root = [&](Index row) {
    while (parents[row] != row) row = parents[row] = parents[parents[row]];
    return row;
  };
  for (const Covariance::Factor& factor : covariance.factors) {
    const Index root = find_root(factor.rows[0]);
    for (const Index row : factor.rows) parents[find_root(row)] = root;
  }
  for (Index row = 0; row < Index(parents.size()); ++row) parents[row] = find_root(row);
  return parents;
}

// Sets the vectors and gains of `block` so that T = (I + U Uᵀ)^(−½), where U is `factors`.
void decompose_block(const MatrixXd& factors, Whitening::Block& block) {
  const bool is_tall = factors.rows() > factors.cols();
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(
      is_tall ? MatrixXd(factors.transpose() * factors) : MatrixXd(factors * factors.transpose()));
  const VectorXd& variances = solver.eigenvalues();  // ascending
  const double min_variance = std::max(kMinSharedVariance, 1e-15 * variances.maxCoeff());
  const Index rank = (variances.array() > min_variance).count();
  MatrixXd vectors = solver.eigenvectors().rightCols(rank);
  if (is_tall) {
    vectors = factors * vectors;
    vectors.colwise().normalize();
  }
  block.vectors.assign(vectors.data(), vectors.data() + vectors.size());
  for (const double variance : variances.tail(rank))
    block.gains.push_back(1 / std::sqrt(1 + variance));
}

// Calls visit(column, value) for each entry of `row`.
template <class Visitor>
void for_each_entry(const CsrMatrix& matrix, Index row, const Visitor& visit) {
  for (Index i = matrix.row_offsets[row]; i < matrix.row_offsets[row + 1]; ++i)
    visit(Index(matrix.columns[i]), double(matrix.values[i]));
}

// Returns aᵀ M b, where a and b are rows of `matrix`, and M is the square matrix `form`.
double compute_bilinear_form(const CsrMatrix& matrix, Index first_row, Index second_row,
                             std::span<const double> form, Index size) {
  double sum = 0;
  for_each_entry(matrix, first_row, [&](Index j, double a) {
    for_each_entry(matrix, second_row,
                   [&](Index k, double b) { sum += a * form[j * size + k] * b; });
  });
  return sum;
}

CsrMatrix transpose_sparse(const CsrMatrix& matrix, Index column_count) {
  CsrMatrix result{std::vector<std::int32_t>(column_count + 1), matrix.columns, matrix.values};
  for (const std::int32_t column : matrix.columns) ++result.row_offsets[column + 1];
  std::partial_sum(result.row_offsets.begin(), result.row_offsets.end(),
                   result.row_offsets.begin());
  std::vector<std::int32_t> next_offsets = result.row_offsets;
  for (Index row = 0; row < matrix.get_row_count(); ++row) {
    for_each_entry(matrix, row, [&](Index column, double value) {
      result.columns[next_offsets[column]] = std::int32_t(row);
      result.values[next_offsets[column]++] = float(value);
    });
  }
  return result;
}

}  // namespace

Doubles Covariance::compute_marginal_std() const {
  Doubles result = row_std;
  for (Index i = 0; field && i < get_row_count(); ++i) {
    const double variance =
        compute_bilinear_form(field->loadings, i, i, field->covariance, field->size);
    result[i] = std::hypot(result[i], std::sqrt(variance));
  }
  for (const auto& [rows, values] : factors) {
    for (size_t i = 0; i < rows.size(); ++i)
      result[rows[i]] = std::hypot(result[rows[i]], values[i]);
  }
  return result;
}

Doubles Covariance::compute_column(Index row) const {
  Doubles column(get_row_count());
  if (!dense.empty()) std::copy_n(&dense[row * get_row_count()], column.size(), column.begin());
  column[row] = row_std[row] * row_std[row];
  for (Index i = 0; field && i < get_row_count(); ++i)
    column[i] += compute_bilinear_form(field->loadings, i, row, field->covariance, field->size);
  for (const auto& [rows, values] : factors) {
    const auto entry = std::ranges::find(rows, row);
    if (entry == rows.end()) continue;
    for (size_t i = 0; i < rows.size(); ++i)
      column[rows[i]] += values[i] * values[entry - rows.begin()];
  }
  return column;
}

bool is_positive_definite(std::span<const double> matrix, Index size) {
  const auto view = map_columns(matrix, size);
  VectorXd weights(size);
  for (Index i = 0; i < size; ++i) {
    if (!(view(i, i) > 0) && !view.col(i).isZero(0)) return false;
    weights[i] = view(i, i) > 0 ? 1 / std::sqrt(view(i, i)) : 0;
  }
  MatrixXd correlation = weights.asDiagonal() * view * weights.asDiagonal();
  correlation.diagonal().setOnes();
  return factorize_in_place(correlation);
}

Whitening::Whitening(Covariance covariance, const std::vector<bool>& is_excluded)
    : covariance_(std::move(covariance)), weights_(covariance_.get_row_count()) {
  for (size_t i = 0; i < weights_.size(); ++i)
    weights_[i] = is_excluded[i] ? 0 : 1 / covariance_.row_std[i];
  if (!covariance_.dense.empty()) {
    factorize_dense();
  } else if (!covariance_.factors.empty()) {
    factorize_blocks();
  }
  if (covariance_.field) factorize_field();
}

void Whitening::factorize_blocks() {
  const std::vector<Index> labels = label_components(covariance_);
  block_indices_.assign(labels.size(), -1);
  indices_in_block_.resize(labels.size());
  std::vector<std::vector<const Covariance::Factor*>> factors_by_block;
  for (const Covariance::Factor& factor : covariance_.factors) {
    Index& block_index = block_indices_[labels[factor.rows[0]]];
    if (block_index < 0) {
      block_index = Index(factors_by_block.size());
      factors_by_block.emplace_back();
    }
    factors_by_block[block_index].push_back(&factor);
  }
  blocks_.resize(factors_by_block.size());
  for (Index row = 0; row < Index(labels.size()); ++row) {
    if ((block_indices_[row] = block_indices_[labels[row]]) < 0) continue;
    std::vector<Index>& rows = blocks_[block_indices_[row]].rows;
    indices_in_block_[row] = Index(rows.size());
    rows.push_back(row);
  }

  for (size_t b = 0; b < blocks_.size(); ++b) {
    const Index row_count = Index(blocks_[b].rows.size()),
                factor_count = Index(factors_by_block[b].size());
    require(double(row_count * factor_count * std::min(row_count, factor_count)) <= kMaxBlockCost,
            Cause::input,
            "one group of " + format_thousands(row_count) + " readings has " +
                format_thousands(factor_count) +
                " shared error terms, which is too many to factorise. A bias_sigma joins all rows "
                "with the same name: give each well its own name, or thin its readings");
    MatrixXd factors = MatrixXd::Zero(row_count, factor_count);
    for (Index k = 0; k < factor_count; ++k) {
      const auto& [rows, values] = *factors_by_block[b][k];
      for (size_t i = 0; i < rows.size(); ++i)
        factors(indices_in_block_[rows[i]], k) = values[i] * weights_[rows[i]];
    }
    decompose_block(factors, blocks_[b]);
  }
}

void Whitening::factorize_dense() {
  const Index size = covariance_.get_row_count();
  const auto weights = map_vector(weights_).asDiagonal();
  MatrixXd factor = weights * map_columns(covariance_.dense, size) * weights;
  factor.diagonal().setOnes();
  for (const auto& [rows, values] : covariance_.factors) {
    for (size_t j = 0; j < rows.size(); ++j) {
      for (size_t i = 0; i < rows.size(); ++i)
        factor(rows[i], rows[j]) += values[i] * weights_[rows[i]] * values[j] * weights_[rows[j]];
    }
  }
  require(factorize_in_place(factor), Cause::input,
          "covariance is not positive definite in double precision once the bias_sigma and the "
          "networks' error are added to it");

  // L⁻¹ by panels of columns, which skips its zeros.
  dense_transpose_.resize(size * size);
  Eigen::Map<MatrixXd> inverse(dense_transpose_.data(), size, size);
  for (Index first = 0; first < size; first += kPanelWidth) {
    const Index height = size - first, width = std::min(kPanelWidth, height);
    MatrixXd panel = MatrixXd::Identity(height, width);
    factor.bottomRightCorner(height, height).triangularView<Eigen::Lower>().solveInPlace(panel);
    inverse.block(first, first, height, width) = panel;
  }
}

// With K = L Lᵀ and Lᵀ Pᵀ P L = V Λ Vᵀ, the coupling of Fⁿ is L V diag(((1 + λ)^(−n/2) − 1) / λ) Vᵀ
// Lᵀ.
void Whitening::factorize_field() {
  const Index size = covariance_.field->size;
  field_.basis = whiten_columns(covariance_.field->loadings, false);
  field_.projection = whiten_columns(field_.basis, true);
  MatrixXd gram = MatrixXd::Zero(size, size);
  for (Index row = 0; row < covariance_.get_row_count(); ++row) {
    for_each_entry(field_.basis, row, [&](Index j, double a) {
      for_each_entry(field_.basis, row, [&](Index k, double b) { gram(k, j) += a * b; });
    });
  }
  MatrixXd factor = map_columns(covariance_.field->covariance, size);
  require(factorize_in_place(factor), Cause::model,
          "the correlation of the surrogate's error is not positive definite");
  factor.triangularView<Eigen::StrictlyUpper>().setZero();
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(
      MatrixXd(factor.transpose() * MatrixXd(gram * factor)));
  const MatrixXd vectors = factor * solver.eigenvectors();
  const VectorXd variances = solver.eigenvalues().cwiseMax(kMinSharedVariance);
  const auto compute_coupling = [&](double power) {
    MatrixXd scaled_vectors = vectors;
    for (Index k = 0; k < size; ++k)
      scaled_vectors.col(k) *= std::expm1(-power / 2 * std::log1p(variances[k])) / variances[k];
    const MatrixXd coupling = scaled_vectors * vectors.transpose();
    return Doubles(coupling.data(), coupling.data() + coupling.size());
  };
  field_.coupling = compute_coupling(1);
  field_.inverse_coupling = compute_coupling(-1);
  field_.squared_coupling = compute_coupling(2);
  for (const double variance : variances) field_.trace += variance / (1 + variance);
}

// Multiplies `matrix`, which has the shape of Φ, by T · diag(weights) or by its transpose.
CsrMatrix Whitening::whiten_columns(const CsrMatrix& matrix, bool is_transposed) const {
  const Index row_count = covariance_.get_row_count(), size = covariance_.field->size;
  if (blocks_.empty() && dense_transpose_.empty()) {
    CsrMatrix result = matrix;
    for (Index row = 0; row < row_count; ++row) {
      for (Index i = matrix.row_offsets[row]; i < matrix.row_offsets[row + 1]; ++i)
        result.values[i] = float(matrix.values[i] * weights_[row]);
    }
    return result;
  }
  const CsrMatrix columns = transpose_sparse(matrix, size);
  const Index panel_width = dense_transpose_.empty() ? 1 : kPanelWidth;
  CsrMatrix result;
  for (Index first = 0; first < size; first += panel_width) {
    MatrixXd panel = MatrixXd::Zero(row_count, std::min(panel_width, size - first));
    for (Index k = 0; k < panel.cols(); ++k) {
      for_each_entry(columns, first + k, [&](Index row, double value) {
        panel(row, k) = is_transposed ? value : value * weights_[row];
      });
    }
    if (dense_transpose_.empty()) {
      apply_blocks({panel.data(), size_t(panel.size())}, false);
    } else if (is_transposed) {
      panel = map_columns(dense_transpose_, row_count).transpose() * panel;
    } else {
      panel = map_columns(dense_transpose_, row_count) * panel;
    }
    for (Index k = 0; k < panel.cols(); ++k) {
      for (Index row = 0; row < row_count; ++row) {
        const double value = is_transposed ? panel(row, k) * weights_[row] : panel(row, k);
        if (value != 0) result.add_entry(row, float(value));
      }
      result.finish_row();
    }
  }
  return transpose_sparse(result, row_count);
}

// x ← (I + P · coupling · Pᵀ) x
void Whitening::apply_field(std::span<double> x, std::span<const double> coupling) const {
  if (!covariance_.field) return;
  VectorXd coefficients = VectorXd::Zero(covariance_.field->size);
  for (Index row = 0; row < Index(x.size()); ++row)
    for_each_entry(field_.basis, row, [&](Index k, double a) { coefficients[k] += a * x[row]; });
  coefficients = map_columns(coupling, coefficients.size()) * coefficients;
  for (Index row = 0; row < Index(x.size()); ++row)
    for_each_entry(field_.basis, row, [&](Index k, double a) { x[row] += a * coefficients[k]; });
}

void Whitening::apply_blocks(std::span<double> x, bool is_inverse) const {
  for (const auto& [rows, vectors, gains] : blocks_) {
    for (size_t k = 0; k < gains.size(); ++k) {
      const double* vector = &vectors[k * rows.size()];
      double coefficient = 0;
      for (size_t i = 0; i < rows.size(); ++i) coefficient += vector[i] * x[rows[i]];
      coefficient *= (is_inverse ? 1 / gains[k] : gains[k]) - 1;
      for (size_t i = 0; i < rows.size(); ++i) x[rows[i]] += coefficient * vector[i];
    }
  }
}

void Whitening::whiten(std::span<double> x) const {
  for (size_t i = 0; i < x.size(); ++i) x[i] *= weights_[i];
  apply_blocks(x, false);
  if (!dense_transpose_.empty())
    map_vector(x) = map_columns(dense_transpose_, Index(x.size())) * map_vector(x);
  apply_field(x, field_.coupling);
}

void Whitening::whiten_transposed(std::span<double> x) const {
  apply_field(x, field_.coupling);
  apply_blocks(x, false);
  if (!dense_transpose_.empty())
    map_vector(x) = map_columns(dense_transpose_, Index(x.size())).transpose() * map_vector(x);
  for (size_t i = 0; i < x.size(); ++i) x[i] *= weights_[i];
}

void Whitening::unwhiten(std::span<double> x) const {
  apply_field(x, field_.inverse_coupling);
  apply_blocks(x, true);
  if (!dense_transpose_.empty()) {
    auto vector = map_vector(x);
    map_columns(dense_transpose_, vector.size())
        .triangularView<Eigen::Lower>()
        .solveInPlace(vector);
  }
  for (size_t i = 0; i < x.size(); ++i) x[i] = weights_[i] > 0 ? x[i] / weights_[i] : 0;
}

Matrix Whitening::multiply_rows(const Matrix& matrix) const {
  Matrix result(matrix.rows, matrix.cols);
  // A dense T is read once per panel, and not once per row.
  const Index panel_width = dense_transpose_.empty() ? 1 : kPanelWidth;
  for (Index first = 0; first < matrix.rows; first += panel_width) {
    const Index width = std::min(panel_width, matrix.rows - first);
    MatrixXd panel =
        Eigen::Map<const Eigen::MatrixXf>(matrix[first], matrix.cols, width).cast<double>();
    for (Index k = 0; k < width; ++k)
      apply_field({&panel(0, k), size_t(matrix.cols)}, field_.coupling);
    if (dense_transpose_.empty()) {
      apply_blocks({panel.data(), size_t(panel.size())}, false);
    } else {
      panel = map_columns(dense_transpose_, matrix.cols).transpose() * panel;
    }
    for (Index k = 0; k < width; ++k) {
      for (Index i = 0; i < matrix.cols; ++i)
        result[first + k][i] = float(panel(i, k) * weights_[i]);
    }
  }
  return result;
}

double Whitening::compute_squared_norm(std::span<const Index> rows,
                                       std::span<const double> values) const {
  const double local_norm = compute_local_squared_norm(rows, values);
  if (!covariance_.field) return local_norm;
  // The nonzero entries of Pᵀ T diag(weights) u.
  std::vector<std::pair<Index, double>> entries;
  for (size_t i = 0; i < rows.size(); ++i) {
    for_each_entry(field_.projection, rows[i], [&](Index k, double value) {
      const auto entry = std::ranges::find(entries, k, &std::pair<Index, double>::first);
      (entry == entries.end() ? entries.emplace_back(k, 0) : *entry).second += value * values[i];
    });
  }
  double norm = local_norm;
  for (const auto& [j, a] : entries) {
    for (const auto& [k, b] : entries)
      norm += a * field_.squared_coupling[j * covariance_.field->size + k] * b;
  }
  return std::max(norm, kMinPivot * local_norm);
}

// Returns ‖T diag(weights) u‖².
double Whitening::compute_local_squared_norm(std::span<const Index> rows,
                                             std::span<const double> values) const {
  const auto get_entry = [&](size_t i) { return values[i] * weights_[rows[i]]; };
  if (!dense_transpose_.empty()) {
    const auto inverse = map_columns(dense_transpose_, covariance_.get_row_count());
    VectorXd product = VectorXd::Zero(inverse.rows());
    for (size_t i = 0; i < rows.size(); ++i) product += get_entry(i) * inverse.col(rows[i]);
    return product.squaredNorm();
  }
  double unwhitened_norm = 0;
  for (size_t i = 0; i < rows.size(); ++i) unwhitened_norm += get_entry(i) * get_entry(i);
  if (blocks_.empty() || block_indices_[rows[0]] < 0) return unwhitened_norm;

  const Block& block = blocks_[block_indices_[rows[0]]];
  double outside_span = unwhitened_norm, inside_span = 0;
  for (size_t k = 0; k < block.gains.size(); ++k) {
    double coefficient = 0;
    for (size_t i = 0; i < rows.size(); ++i)
      coefficient +=
          get_entry(i) * block.vectors[k * block.rows.size() + indices_in_block_[rows[i]]];
    outside_span -= coefficient * coefficient;
    inside_span += std::pow(block.gains[k] * coefficient, 2);
  }
  return std::max(outside_span, 0.0) + inside_span;
}

Doubles Whitening::compute_column_norms() const {
  Doubles norms = weights_;
  constexpr double kOne = 1;
  for (Index row = 0; row < Index(norms.size()) && !covariance_.is_diagonal(); ++row)
    norms[row] = std::sqrt(compute_squared_norm({&row, 1}, {&kOne, 1}));
  return norms;
}

}  // namespace ldps
