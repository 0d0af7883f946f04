#include "inference/plausibility.h"

#include <algorithm>
#include <numeric>

#include "core/text.h"

namespace ldps {
namespace {

// Under the prior, one of the kLeadingComponentCount leading components exceeds
// kMaxComponentDeviations standard deviations with a probability of 7e-5.
constexpr size_t kLeadingComponentCount = 16;
constexpr double kMaxComponentDeviations = 4.6;

// Converts a whitened residual to predicted − value.
std::vector<double> unwhiten(const ErrorModel& errors, std::span<const float> whitened) {
  std::vector<double> residual(whitened.begin(), whitened.end());
  errors.get_whitening()->unwhiten(residual);
  return residual;
}

// Returns the linearised effect on each row of the most improbable component of `estimate`.
std::vector<double> compute_extreme_effect(const ErrorModel& errors, const MapEstimate& estimate) {
  const auto get_score = [&](size_t k) {
    return std::abs(estimate.point[k]) / std::sqrt(estimate.prior->variance[k]);
  };
  size_t component = 0;
  for (size_t k = 1; k < estimate.point.size(); ++k) {
    if (get_score(k) > get_score(component)) component = k;
  }
  Matrix coefficients(1, estimate.jacobian.rows);
  for (Index i = 0; i < coefficients.cols; ++i)
    coefficients[0][i] = estimate.jacobian[i][component] * estimate.point[component];
  return unwhiten(errors, multiply_matrices(coefficients, estimate.row_basis).values);
}

// The parameter value, other than those per cell, that is farthest from its prior's mean.
struct ExtremeValue {
  ExtremeValue(std::span<const Parameter> parameters, std::span<const float> theta) {
    for (const Parameter& parameter : parameters) {
      for (Index i = 0; i < parameter.size && !parameter.is_per_cell; ++i) {
        ++value_count;
        const double log_value = theta[parameter.offset + i];
        const double distance =
            std::abs(log_value - std::log(parameter.geometric_mean)) / parameter.sd_ln;
        if (distance <= deviations) continue;
        deviations = distance;
        description = parameter.name;
        if (parameter.size > 1) description.append("[").append(std::to_string(i)).append("]");
        description.append(" = ").append(format_number(std::exp(log_value), 3));
      }
    }
  }

  size_t value_count = 0;  // of all those parameters
  double deviations = 0;
  std::string description;
};

}  // namespace

std::vector<Index> find_worst_rows(const ErrorModel& errors, std::span<const double> residual) {
  const std::vector<double> scores = errors.standardize(residual);
  std::vector<Index> rows(scores.size());
  std::iota(rows.begin(), rows.end(), 0);
  std::erase_if(rows, [&](Index row) { return errors.is_excluded(row); });
  std::stable_sort(rows.begin(), rows.end(),
                   [&](Index a, Index b) { return scores[a] > scores[b]; });
  rows.resize(std::min<size_t>(rows.size(), 3));
  return rows;
}

std::string describe_reading(const Observations& observations, Index row, const std::string& source,
                             double predicted) {
  const bool has_time = !observations.time.empty() && !std::isnan(observations.time[row]);
  return observations.labels[row] + " reads " + format_number(observations.value[row], 6) +
         (has_time ? " at time " + format_number(observations.time[row], 8) : "") + " where " +
         source + " gives " + format_number(predicted, 6);
}

std::string describe_residuals(const Observations& observations, std::span<const Index> rows,
                               std::span<const double> residual, const std::string& source) {
  std::vector<std::string> parts;
  for (const Index row : rows) {
    parts.push_back(
        describe_reading(observations, row, source, observations.value[row] + residual[row]));
  }
  return join_strings(parts, "; ");
}

// At the MAP estimate, misfit + prior_term is about χ² with one degree of freedom per reading. That
// sum does not detect wrongly scaled data, which one improbable leading component or parameter fits
// well, so those are tested separately.
std::optional<Warning> find_prior_conflict(const ErrorModel& errors, const MapEstimate& estimate,
                                           std::span<const Parameter> parameters,
                                           std::span<const float> theta, double prior_weight) {
  const ExtremeValue extreme_value(parameters, theta);
  // The parameters' components may precede those of the field.
  const size_t leading_count = kLeadingComponentCount + extreme_value.value_count;
  // Keeps the probability of a false rejection about constant.
  const double max_deviations =
      std::sqrt(kMaxComponentDeviations * kMaxComponentDeviations +
                2 * std::log(double(leading_count) / kLeadingComponentCount));
  double misfit = 0, prior_term = 0, deviations = extreme_value.deviations;
  for (const double value : estimate.residual) misfit += value * value;
  for (size_t k = 0; k < estimate.point.size(); ++k) {
    const double component = estimate.point[k] / std::sqrt(estimate.prior->variance[k]);
    prior_term += component * component;
    if (k < leading_count) deviations = std::max(deviations, std::abs(component));
  }
  const double limit = errors.compute_chi2_threshold();
  if (misfit + prior_weight * prior_term <= limit && deviations <= max_deviations) return {};

  const std::string fit_description =
      "leaves χ²/N = " + format_number(misfit / double(errors.count_rows()), 3);
  const bool is_misfit = misfit > prior_term && deviations <= max_deviations;
  const bool has_extreme_value = extreme_value.deviations > max_deviations;
  const std::string requirement =
      has_extreme_value
          ? extreme_value.description + ", " + format_number(extreme_value.deviations, 3)
          : "a field " + format_number(std::sqrt(prior_term), 3);
  const std::string cause = is_misfit ? "the best field " + fit_description
                                      : "they need " + requirement +
                                            " standard deviations from its mean, and even that " +
                                            fit_description;
  const std::vector<double> best_residual = unwhiten(errors, estimate.residual),
                            typical_residual = unwhiten(errors, estimate.prior_mean_residual);
  // Precise heads are always far from a typical field's, and would hide the rows that need the
  // value.
  const std::vector<Index> rows =
      find_worst_rows(errors, is_misfit || misfit > limit ? best_residual
                              : has_extreme_value         ? compute_extreme_effect(errors, estimate)
                                                          : typical_residual);
  const std::string worst_residuals = describe_residuals(
      errors.get_observations(), rows, is_misfit ? best_residual : typical_residual,
      is_misfit ? "the best field" : "a typical field");
  return Warning{"prior_conflict",
                 "the model's prior cannot explain these data: " + cause +
                     ". The worst wells: " + worst_residuals + kDataAdvice,
                 rows};
}

}  // namespace ldps
