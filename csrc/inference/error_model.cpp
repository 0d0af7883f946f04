#include "inference/error_model.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>

namespace ldps {
namespace {

using Doubles = std::vector<double>;

// The ratio of the surrogate's error on an atypical field to its measured error.
constexpr double kAtypicalErrorRatio = 3;
// Widens the limit of χ², since the forward map is nonlinear and the prior is not Gaussian.
constexpr double kSafetyFactor = 1.15;
// The networks' error is correlated between wells, so more wells do not average it out.
constexpr double kNetworkDegreesOfFreedom = 16;
// The independent error of a stored row that has a bias and no other error, as a fraction of it.
constexpr double kStoredExactRowFraction = 0.01;

// Wilson and Hilferty's quantile of χ² per degree of freedom.
double compute_chi2_quantile(double degrees_of_freedom, double deviations) {
  const double variance = 2 / (9 * degrees_of_freedom);
  return std::pow(1 - variance + deviations * std::sqrt(variance), 3);
}

double compute_dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// Returns a key that is equal for a well's readings of one output. A well is the rows with one
// name, or the unnamed rows with one position and layer.
auto get_well_key(const Observations& observations, Index row) {
  const std::string_view name = observations.labels.names[row];
  const bool has_coordinates = name.empty() && !std::isnan(observations.x[row]);
  // A blank output or layer is valid only where there is one, whose index is 0.
  return std::tuple(observations.is_head[row] ? std::max(observations.output[row], 0) : -1, name,
                    has_coordinates ? observations.x[row] : 0,
                    has_coordinates ? observations.y[row] : 0,
                    name.empty() ? observations.cell[row] : 0,
                    name.empty() ? std::max(observations.layer[row], 0) : 0);
}

bool has_off_diagonal_entries(std::span<const double> matrix, Index size) {
  for (Index i = 0; i < size; ++i) {
    if (std::ranges::any_of(matrix.subspan(i * size, i), [](double x) { return x != 0; }))
      return true;
  }
  return false;
}

}  // namespace

Covariance build_measurement_covariance(const Observations& observations, Doubles noise) {
  Covariance result{std::move(noise)};
  const auto& matrix = observations.covariance;
  if (matrix && has_off_diagonal_entries(*matrix, observations.rows())) result.dense = *matrix;

  std::map<decltype(get_well_key(observations, 0)), size_t> well_indices;
  std::vector<Covariance::Factor> biases;  // in the order of their first rows
  for (Index row = 0; row < Index(observations.bias_sigma.size()); ++row) {
    if (!(observations.bias_sigma[row] > 0)) continue;
    const auto [entry, is_new] =
        well_indices.emplace(get_well_key(observations, row), biases.size());
    if (is_new) biases.emplace_back();
    biases[entry->second].rows.push_back(row);
    biases[entry->second].values.push_back(observations.bias_sigma[row]);
  }
  for (Covariance::Factor& bias : biases) {
    if (bias.rows.size() > 1) {
      result.factors.push_back(std::move(bias));
    } else {
      result.row_std[bias.rows[0]] = std::hypot(result.row_std[bias.rows[0]], bias.values[0]);
    }
  }
  return result;
}

ErrorModel::ErrorModel(const Observations& observations, const Covariance& measurement,
                       Covariance total, const std::vector<bool>& is_excluded)
    : observations_(observations),
      whitening_(std::make_shared<const Whitening>(std::move(total), is_excluded)),
      included_count_(std::ranges::count(is_excluded, false)) {
  const Covariance& covariance = whitening_->get_covariance();
  const Doubles norms = whitening_->compute_column_norms();
  for (Index i = 0; i < observations.rows(); ++i) {
    const double total_part = covariance.row_std[i] * norms[i],
                 noise_part = measurement.row_std[i] * norms[i];
    network_share_ += total_part * total_part - noise_part * noise_part;
  }
  for (const auto& factor : std::span(covariance.factors).subspan(measurement.factors.size()))
    network_share_ += whitening_->compute_squared_norm(factor.rows, factor.values);
  network_share_ =
      std::clamp(network_share_ + whitening_->get_field_trace(), 0.0, double(included_count_));
}

Doubles ErrorModel::compute_residual(const float* predicted) const {
  Doubles residual(predicted, predicted + observations_.rows());
  for (Index i = 0; i < observations_.rows(); ++i) residual[i] -= observations_.value[i];
  return residual;
}

double ErrorModel::compute_chi2(const float* predicted) const {
  if (is_correlated()) {
    Doubles residual = compute_residual(predicted);
    whitening_->whiten(residual);
    return compute_dot(residual, residual);
  }
  const Doubles& weights = whitening_->get_weights();
  double sum = 0;
  for (Index i = 0; i < observations_.rows(); ++i)
    sum += std::pow((predicted[i] - observations_.value[i]) * weights[i], 2);
  return sum;
}

double ErrorModel::compute_chi2_threshold(double deviations) const {
  const double row_count = double(included_count_);
  return kSafetyFactor *
         ((row_count - network_share_) * compute_chi2_quantile(row_count, deviations) +
          kAtypicalErrorRatio * kAtypicalErrorRatio * network_share_ *
              compute_chi2_quantile(std::min(row_count, kNetworkDegreesOfFreedom), deviations));
}

Doubles ErrorModel::standardize(std::span<const double> residual) const {
  const Doubles marginal_std = whitening_->get_covariance().compute_marginal_std(),
                norms = whitening_->compute_column_norms();
  Doubles scores(residual.begin(), residual.end());
  whitening_->whiten(scores);
  whitening_->whiten_transposed(scores);
  for (Index i = 0; i < observations_.rows(); ++i) {
    scores[i] = is_excluded(i) ? 0
                               : std::max(std::abs(residual[i]) / marginal_std[i],
                                          std::abs(scores[i]) / norms[i]);
  }
  return scores;
}

ErrorModel::Conditional ErrorModel::predict_residual(Index row,
                                                     std::span<const double> residual) const {
  const Covariance& covariance = whitening_->get_covariance();
  if (!is_correlated()) return {0, covariance.row_std[row]};
  Doubles column = covariance.compute_column(row), whitened(residual.begin(), residual.end());
  const double marginal_variance = column[row];
  whitening_->whiten(column);
  whitening_->whiten(whitened);
  return {compute_dot(column, whitened),
          std::sqrt(std::max(marginal_variance - compute_dot(column, column), 0.0))};
}

ErrorModel restore_error_model(const Observations& observations, std::span<const double> sigma) {
  Covariance measurement = build_measurement_covariance(observations, observations.sigma);
  Covariance total = measurement;
  total.row_std.assign(sigma.size(), 0);
  const Doubles bias = total.compute_marginal_std();
  std::vector<bool> is_excluded;
  for (Index i = 0; i < observations.rows(); ++i) {
    is_excluded.push_back(!(sigma[i] > 0));
    if (is_excluded[i]) continue;
    double &total_std = total.row_std[i], &noise_std = measurement.row_std[i];
    total_std = std::sqrt(std::max(sigma[i] * sigma[i] - bias[i] * bias[i], 0.0));
    // Relative noise is scaled again without the outliers, so it can have fallen.
    if (total_std == 0 || !total.dense.empty()) total_std = std::max(total_std, noise_std);
    if (total_std == 0) total_std = kStoredExactRowFraction * sigma[i];
    noise_std = std::min(noise_std, total_std);
  }
  return {observations, measurement, std::move(total), is_excluded};
}

}  // namespace ldps
