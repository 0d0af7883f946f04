#include "samplers/linearization.h"

#include <algorithm>

#include "samplers/jacobian_operator.h"

namespace ldps {
namespace {

// The number of products between two tests of the error. A block's SVD costs rows × size².
constexpr Index kBlockSize = 8, kMaxBlockSize = 16;
// The largest Jacobian, in rows or in columns, that is formed exactly and then compressed.
constexpr Index kMaxExactRows = 384, kMaxExactColumns = 128;
// Columns are tried if the leading kMaxExactColumns hold all but this fraction of the variance.
constexpr double kMaxTrailingVariance = 1e-5;
// The components that columns omit have the least variance, so they may hold more signal.
constexpr double kColumnToleranceFactor = 3;
// Compressing a Jacobian that has been formed saves no network pass, so it discards less.
constexpr double kExactToleranceFactor = 0.03;
// The largest cosine between a new row of the basis and the span of its leading rows, whose strong
// signals cause the error.
constexpr double kMaxOrthogonalityError = 0.02;
constexpr Index kLeadingRowCount = 32;

// In this file `Linearization::jacobian` is whitened, A C₀^½, until `linearize` returns.

// One VJP per row.
Linearization linearize_by_rows(JacobianOperator& jacobian, double max_discarded_signal) {
  Matrix identity(jacobian.row_count, jacobian.row_count);
  for (Index i = 0; i < identity.rows; ++i) identity[i][i] = 1;
  TruncatedSvd svd = compute_truncated_svd(jacobian.multiply_transposed(identity),
                                           kExactToleranceFactor * max_discarded_signal);
  scale_rows(svd.right, svd.singular_values);
  return {std::move(svd.right), std::move(svd.left)};
}

bool has_few_components(const GaussianFit& prior) {
  double variance = 0;
  for (Index k = 0; k < std::min(prior.rank, kMaxExactColumns); ++k) variance += prior.variance[k];
  return variance >= (1 - kMaxTrailingVariance) * prior.total_variance;
}

// One JVP per leading component of the prior. Each block ends with a random combination of the
// remaining coordinates, whose response estimates their signal. Fails if that stays too large.
std::optional<Linearization> linearize_by_columns(JacobianOperator& jacobian, Index expected_rank,
                                                  double max_discarded_signal) {
  const Index max_count = std::min(jacobian.prior.rank, kMaxExactColumns);
  Matrix columns(0, jacobian.row_count);
  for (double remaining_signal = INFINITY;
       remaining_signal > kColumnToleranceFactor * max_discarded_signal;) {
    if (columns.rows == max_count) return {};
    const Index block_size = std::max(kBlockSize, (expected_rank - columns.rows + 2) / 2 * 2);
    const Index count = std::min(block_size - 1, max_count - columns.rows);
    Matrix directions(count, jacobian.prior.size), probe = jacobian.draw_directions(1);
    for (Index i = 0; i < count; ++i) directions[i][columns.rows + i] = 1;
    std::fill_n(probe[0], columns.rows + count, 0);
    directions.append_rows(probe);
    columns.append_rows(jacobian.multiply(directions));
    remaining_signal = sum_squares(columns.get_row(columns.rows - 1));
    columns.resize_rows(columns.rows - 1);
  }
  TruncatedSvd svd = compute_truncated_svd(columns, kExactToleranceFactor * max_discarded_signal);
  scale_rows(svd.left, svd.singular_values);
  Linearization result{Matrix(svd.left.rows, jacobian.prior.size), std::move(svd.right)};
  for (Index i = 0; i < svd.left.rows; ++i)
    std::copy_n(svd.left[i], svd.left.cols, result.jacobian[i]);
  return result;
}

// An adaptive randomised range finder: a JVP and a VJP per direction. It keeps the `preimages` P of
// the basis, M Pᵀ = Bᵀ. The response to v − Pᵀ A v is then orthogonal to B already, which saves the
// rows × rank² operations of a Gram–Schmidt process on the responses.
Linearization linearize_by_sketch(JacobianOperator& jacobian, double max_discarded_signal,
                                  Index max_rank) {
  max_rank = std::min({max_rank, jacobian.row_count, jacobian.prior.latent});
  const bool has_jvp = jacobian.has_jvp();
  Matrix a(0, jacobian.prior.size), basis(0, jacobian.row_count), preimages = a,
                                                                  leading_basis = basis;
  basis.values.reserve(max_rank * basis.cols);
  while (a.rows < max_rank) {
    const Index count =
        std::min(std::clamp(a.rows / 8 * 2, kBlockSize, kMaxBlockSize), max_rank - a.rows);
    Matrix directions = jacobian.draw_directions(count);
    for (int pass = 0; pass < 2 && has_jvp; ++pass)
      subtract_product(directions, multiply_transposed(directions, a), preimages);
    Matrix responses = jacobian.multiply(directions);

    TruncatedSvd svd;
    for (int pass = 0;; ++pass) {
      if (a.rows && sum_squares(responses.values) < double(count) * max_discarded_signal)
        return {std::move(a), std::move(basis)};
      svd = compute_truncated_svd(responses, max_discarded_signal);
      // Finite differences and rounding leave errors, which are largest in the weakest direction.
      const Matrix weakest(svd.right.get_row(svd.right.rows - 1));
      const double error =
          std::sqrt(sum_squares(multiply_transposed(weakest, leading_basis).values));
      if (error < kMaxOrthogonalityError || pass == 2) break;
      const Matrix overlap = multiply_transposed(responses, basis);
      subtract_product(responses, overlap, basis);
      subtract_product(directions, overlap, preimages);
    }
    for (float& value : svd.singular_values) value = value > 0 ? 1 / value : 0;
    scale_rows(svd.left, svd.singular_values);
    preimages.append_rows(multiply_matrices(svd.left, directions));
    if (basis.rows < kLeadingRowCount) leading_basis.append_rows(svd.right);
    basis.append_rows(svd.right);
    const Matrix new_rows = jacobian.multiply_transposed(svd.right);
    a.append_rows(new_rows);
    const double row_signal = sum_squares(new_rows.values) / double(new_rows.rows);
    // A long tail of weak directions is discarded, whatever its sum.
    if (new_rows.rows < count || row_signal < max_discarded_signal) break;
  }
  return {std::move(a), std::move(basis)};
}

}  // namespace

std::optional<Linearization> Linearizer::linearize(const ObservationModel& observation_model,
                                                   std::span<const float> point,
                                                   double max_discarded_signal,
                                                   Index max_rank) try {
  JacobianOperator jacobian(backend_, plan_, observation_model, prior_, point, check_cancellation_);
  // The rank grows from one call to the next, as the residuals' weight does.
  const Index expected_rank = std::max(previous_rank_, 2 * kBlockSize - 1);
  const bool has_jvp = jacobian.has_jvp();
  std::optional<Linearization> result;
  if (has_jvp && jacobian.row_count > expected_rank + 2 * kBlockSize && has_few_components(prior_))
    result = linearize_by_columns(jacobian, expected_rank, max_discarded_signal);
  if (!result) {
    const bool has_few_rows = jacobian.row_count <= kMaxExactRows &&
                              (!has_jvp || jacobian.row_count <= 3 * expected_rank);
    result = has_few_rows ? linearize_by_rows(jacobian, max_discarded_signal)
                          : linearize_by_sketch(jacobian, max_discarded_signal, max_rank);
  }
  gradient_count += jacobian.gradient_count;
  previous_rank_ = result->jacobian.rows;

  std::vector<float> inverse_std = prior_.variance;
  for (float& value : inverse_std) value = 1 / std::sqrt(value);
  scale_columns(result->jacobian, inverse_std);
  return result;
} catch (const JacobianOperator::NonFiniteProduct&) {
  return {};
}

}  // namespace ldps
