#include "samplers/metric.h"

#include <algorithm>

namespace ldps {
namespace {

constexpr double kMaxDiscardedSignal = 0.01;  // a squared signal-to-noise ratio
// A fit adds at most kMaxAddedAxes, along each of which the misfit's rms gradient exceeds this.
constexpr double kMinAddedGradient = 0.5;
constexpr Index kMaxAddedAxes = 64;
constexpr double kPreviousMetricWeight = 5;  // in draws

// Returns the leading directions of `gradients` in the orthogonal complement of `axes`.
Matrix find_missing_axes(const Matrix& axes, Matrix gradients) {
  // The second pass removes the rounding error of the first, which grows with the signal.
  for (int pass = 0; pass < 2; ++pass)
    subtract_product(gradients, multiply_transposed(gradients, axes), axes);
  const double min_value = kMinAddedGradient * std::sqrt(double(gradients.rows));
  TruncatedSvd svd = compute_truncated_svd(gradients, min_value * min_value);
  const Index count =
      std::ranges::count_if(svd.singular_values, [&](float value) { return value > min_value; });
  svd.right.resize_rows(std::min(count, kMaxAddedAxes));
  return std::move(svd.right);
}

Matrix compute_column_means(const Matrix& matrix) {
  Matrix weights(1, matrix.rows);
  std::fill(weights.values.begin(), weights.values.end(), 1 / float(matrix.rows));
  return multiply_matrices(weights, matrix);
}

// Column k of `components` holds the draws along the axis whose standard deviation is `stds[k]`.
double compute_max_std_ratio(const Matrix& components, std::span<const float> stds) {
  const Matrix means = compute_column_means(components);
  double max_ratio = 1;
  for (Index k = 0; k < components.cols; ++k) {
    double sum = 0;
    for (Index i = 0; i < components.rows; ++i) sum += std::pow(components[i][k] - means[0][k], 2);
    max_ratio = std::max(max_ratio, std::sqrt(sum / double(components.rows)) / stds[k]);
  }
  return max_ratio;
}

}  // namespace

TruncatedSvd decompose_jacobian(const MapEstimate& estimate) {
  Matrix whitened = estimate.jacobian;
  for (Index i = 0; i < whitened.rows; ++i) {
    for (Index k = 0; k < whitened.cols; ++k)
      whitened[i][k] *= std::sqrt(estimate.prior->variance[k]);
  }
  return compute_truncated_svd(whitened, kMaxDiscardedSignal);
}

Metric make_laplace_metric(const MapEstimate& estimate) {
  const TruncatedSvd jacobian = decompose_jacobian(estimate);
  Metric metric{estimate.point, jacobian.right, {}};
  for (size_t k = 0; k < metric.center.size(); ++k)
    metric.center[k] /= std::sqrt(estimate.prior->variance[k]);
  for (const float value : jacobian.singular_values)
    metric.stds.push_back(1 / std::hypot(1.f, value));
  // A Jacobian of zeros has no singular vector, so the prior's first principal axis replaces it.
  if (jacobian.singular_values[0] == 0) metric.axes[0][0] = 1;
  return metric;
}

Metric fit_metric(const Metric& previous, const Matrix& positions, const Matrix& misfit_gradients) {
  Matrix basis = previous.axes;
  basis.append_rows(find_missing_axes(basis, misfit_gradients));
  std::vector<float> previous_stds = previous.stds;
  previous_stds.resize(basis.rows, 1);

  const Matrix components = multiply_transposed(positions, basis);
  Matrix gradients = multiply_transposed(misfit_gradients, basis);
  for (size_t i = 0; i < gradients.values.size(); ++i) gradients.values[i] += components.values[i];
  const PrincipalAxes fit =
      fit_covariance(components, gradients, previous_stds, kPreviousMetricWeight);
  // Outside the basis the posterior is the prior, whose mean is 0.
  return {multiply_matrices(compute_column_means(components), basis).values,
          multiply_matrices(fit.axes, basis), fit.stds,
          compute_max_std_ratio(multiply_transposed(components, fit.axes), fit.stds)};
}

}  // namespace ldps
