#include "inference/likelihood.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/error.h"
#include "inference/surrogate_error.h"
#include "inference/wet_margin.h"

namespace ldps {
namespace {

using Doubles = std::vector<double>;

// The relative error assigned to a row whose σ is 0.
constexpr double kExactRowRelativeError = 1e-3;

double compute_rms(const Doubles& values, double center = 0) {
  double sum = 0;
  for (const double x : values) sum += (x - center) * (x - center);
  return std::sqrt(sum / double(values.size()));
}

// Returns 1 if the field is a logarithm, whose scale is independent of the units, and otherwise the
// rms of the model's check fields.
double compute_field_scale(const Plan& plan) {
  const Manifest& manifest = *plan.manifest;
  if (!manifest.linear) return 1;
  const auto theta = plan.array("check_log_k");
  Doubles fields;
  for (size_t i = 0; i < theta.size(); ++i) {
    if (Index(i) % manifest.theta_size() < manifest.grid.cells()) fields.push_back(theta[i]);
  }
  const double scale = compute_rms(fields);
  return scale > 0 ? scale : 1;
}

// Returns the scale of each row's signal, which is invariant to the datum and the units. It is the
// rms of an output's readings where they have a natural zero, and otherwise the standard deviation
// of the training outputs (of the readings, if the model stores none).
Doubles compute_signal_scales(const Plan& plan, const Observations& observations,
                              const Sensors& sensors, const std::vector<bool>& is_excluded) {
  const Manifest& manifest = *plan.manifest;
  const double field_scale = compute_field_scale(plan);
  std::vector<Doubles> readings(manifest.outputs.size());
  for (Index i = 0; i < observations.rows(); ++i) {
    if (observations.is_head[i] && !is_excluded[i])
      readings[sensors.output[i]].push_back(observations.value[i]);
  }
  Doubles output_scales, result;
  for (size_t k = 0; k < readings.size(); ++k) {
    const Output& output = manifest.outputs[k];
    double sum = 0;
    for (const double x : readings[k]) sum += x;
    const double scale = readings[k].empty()   ? 0
                         : output.natural_zero ? compute_rms(readings[k])
                         : output.spread
                             ? output.spread
                             : compute_rms(readings[k], sum / double(readings[k].size()));
    output_scales.push_back(scale ? scale : output.spread ? output.spread : 1);
  }
  for (Index i = 0; i < observations.rows(); ++i) {
    result.push_back(observations.is_head[i] ? output_scales[sensors.output[i]] : field_scale);
  }
  return result;
}

// Returns each row's measurement noise. Relative noise is recomputed from the rms of the rows that
// are not excluded, since an outlier can dominate the rms.
Doubles compute_noise(const Observations& observations, const Sensors& sensors,
                      const std::vector<bool>& is_excluded) {
  std::map<int, Doubles> all_readings, included_readings;
  for (Index i = 0; i < observations.rows(); ++i) {
    if (!observations.is_head[i]) continue;
    all_readings[sensors.output[i]].push_back(observations.value[i]);
    if (!is_excluded[i]) included_readings[sensors.output[i]].push_back(observations.value[i]);
  }
  Doubles noise = observations.sigma;
  for (const auto& [output, readings] : included_readings) {
    if (readings.size() == all_readings[output].size()) continue;
    const double rms = compute_rms(readings);
    for (Index i = 0; i < observations.rows(); ++i) {
      if (sensors.output[i] != output || observations.relative_noise[i] == 0) continue;
      noise[i] = observations.relative_noise[i] * rms;
    }
  }
  return noise;
}

// Returns the standard deviation of the surrogate's error in each row, over fields of the prior.
Doubles compute_surrogate_errors(const Plan& plan, const Observations& observations,
                                 const Sensors& sensors, const std::vector<bool>& is_excluded,
                                 const Doubles& scale) {
  const auto interpolate = [&](std::span<const float> state, Index row) {
    double sum = 0;
    // Weights can be negative at the edge of the grid.
    sensors.for_each_tap(
        row, [&](Index index, float weight) { sum += state[index] * std::abs(weight); });
    return sum;
  };
  // The stored error is relative to the rms of the entire state, of which wells near a boundary
  // read a small fraction.
  const auto& outputs = plan.manifest->outputs;
  const auto typical_state = plan.array("typical_state");
  std::vector<Doubles> typical_readings(outputs.size());
  for (Index i = 0; i < observations.rows() && !typical_state.empty(); ++i) {
    const auto output_index = sensors.output[i];
    if (observations.is_head[i] && !is_excluded[i] && outputs[output_index].natural_zero)
      typical_readings[output_index].push_back(interpolate(typical_state, i));
  }
  Doubles observed_fraction;
  for (const Doubles& readings : typical_readings)
    observed_fraction.push_back(readings.empty() ? 1 : std::max(compute_rms(readings), 1e-6));

  const auto surrogate_error = plan.array("surrogate_error");
  Doubles errors(observations.rows());
  for (Index i = 0; i < observations.rows() && !surrogate_error.empty(); ++i) {
    if (observations.is_head[i])
      errors[i] = interpolate(surrogate_error, i) * scale[i] / observed_fraction[sensors.output[i]];
  }
  return errors;
}

// Adds the decoder's error to each log_k row of `covariance`.
void add_decoder_errors(Covariance& covariance, const Plan& plan, const Observations& observations,
                        const Doubles& scale) {
  const auto decoder_error = plan.array("decoder_error");
  for (Index i = 0; i < observations.rows() && !decoder_error.empty(); ++i) {
    if (observations.is_head[i]) continue;
    const double error = std::max<double>(decoder_error[0], kExactRowRelativeError * scale[i]);
    covariance.row_std[i] = std::hypot(covariance.row_std[i], error);
  }
}

// Gives each row whose σ is 0 the smallest relative σ of the other rows, at most
// kExactRowRelativeError.
void replace_zero_sigma(Doubles& sigma, const Doubles& scale) {
  double smallest_relative_sigma = kExactRowRelativeError;
  for (size_t i = 0; i < sigma.size(); ++i) {
    if (sigma[i] > 0)
      smallest_relative_sigma = std::min(smallest_relative_sigma, sigma[i] / scale[i]);
  }
  for (size_t i = 0; i < sigma.size(); ++i) {
    if (!(sigma[i] > 0)) sigma[i] = scale[i] * smallest_relative_sigma;
  }
}

}  // namespace

const Manifest& get_manifest(const Plan& plan) {
  require(plan.manifest.has_value(), Cause::model, "the plan holds a network, not a whole model");
  return *plan.manifest;
}

Likelihood::Likelihood(const Plan& plan, Observations observations, Physics* physics)
    : observations_(std::make_shared<const Observations>(std::move(observations))),
      physics_(physics),
      margin_(physics ? MarginFactory() : make_wet_margin(plan)),
      sensors_(locate(*observations_, get_manifest(plan), plan.array("mask"))),
      observation_operator_(
          build_observation_operator(*observations_, sensors_, plan, physics != nullptr)),
      cells_(plan.manifest->grid.cells()),
      is_excluded_(observations_->rows()),
      value_(observations_->value.begin(), observations_->value.end()) {
  const auto& covariance = observations_->covariance;
  require(!covariance || is_positive_definite(*covariance, observations_->rows()), Cause::input,
          "covariance is not positive definite: some combination of the readings has no positive "
          "variance. Check that every correlation is inside (-1, 1), or add the variance of an "
          "independent error to the diagonal");
  update_error_model(plan);
}

Likelihood Likelihood::exclude_rows(const Plan& plan, std::span<const Index> rows) const {
  Likelihood result = *this;
  for (const Index row : rows) result.is_excluded_[row] = true;
  if (!rows.empty()) result.update_error_model(plan);
  return result;
}

Likelihood Likelihood::without_surrogate_error(const Plan& plan) const {
  Likelihood result = *this;
  result.has_surrogate_error_ = false;
  result.margin_ = {};
  result.error_scales_ = {};
  result.update_error_model(plan);
  return result;
}

Likelihood Likelihood::with_error_scales(const Plan& plan, Doubles scales,
                                         bool is_correlated_in_space) const {
  Likelihood result = *this;
  result.error_scales_ = std::move(scales);
  result.is_correlated_in_space_ = is_correlated_in_space;
  result.update_error_model(plan);
  return result;
}

bool Likelihood::is_surrogate_error_negligible(const Plan& plan) const {
  if (!has_surrogate_error_) return true;
  Doubles noise = compute_noise(observations(), sensors_, is_excluded_);
  for (Index i = 0; i < observations().rows(); ++i)
    noise[i] = is_excluded_[i] ? INFINITY : noise[i];
  return SurrogateError(
             plan, sensors_,
             compute_surrogate_errors(plan, observations(), sensors_, is_excluded_, scale_))
      .is_negligible(noise);
}

void Likelihood::add_surrogate_errors(Covariance& covariance, const Plan& plan) const {
  Doubles errors = compute_surrogate_errors(plan, observations(), sensors_, is_excluded_, scale_);
  for (size_t i = 0; i < errors.size() && !error_scales_.empty(); ++i)
    errors[i] *= error_scales_[sensors_.output[i]];
  const SurrogateError error(plan, sensors_, std::move(errors));
  if (is_correlated_in_space_) return error.add_with_spatial_correlation(covariance);
  error.add_by_position(covariance);
}

void Likelihood::update_error_model(const Plan& plan) {
  scale_ = compute_signal_scales(plan, observations(), sensors_, is_excluded_);
  const Covariance measurement = build_measurement_covariance(
      observations(), compute_noise(observations(), sensors_, is_excluded_));
  Covariance total = measurement;
  add_decoder_errors(total, plan, observations(), scale_);
  if (has_surrogate_error_) add_surrogate_errors(total, plan);
  noise_ = measurement.compute_marginal_std();
  sigma_ = total.compute_marginal_std();
  replace_zero_sigma(total.row_std, scale_);
  error_model_ = std::make_shared<const ErrorModel>(observations(), measurement, std::move(total),
                                                    is_excluded_);
  weighted_noise_ = make_noise(error_model_->get_whitening());
}

// Only the paper's sampler needs this factorisation, so it is not stored.
std::shared_ptr<const Whitening> Likelihood::factorize_noise() const {
  Covariance measurement = build_measurement_covariance(
      observations(), compute_noise(observations(), sensors_, is_excluded_));
  replace_zero_sigma(measurement.row_std, scale_);
  return std::make_shared<const Whitening>(std::move(measurement), is_excluded_);
}

Doubles Likelihood::compute_chi2(std::span<const float> predicted) const {
  const Index row_count = observations().rows();
  Doubles counted_sigma = sigma_, result;
  for (Index i = 0; i < row_count; ++i) counted_sigma[i] *= !is_excluded_[i];
  const auto counted_row_count = row_count - std::ranges::count(counted_sigma, 0.0);
  for (size_t first = 0; first < predicted.size(); first += row_count) {
    if (!is_correlated()) {
      result.push_back(chi2(observations().value, counted_sigma, &predicted[first]));
      continue;
    }
    // A row whose σ is 0 is independent of the others, so zeroing its residual removes its term.
    Doubles residual = error_model_->compute_residual(&predicted[first]);
    for (Index i = 0; i < row_count; ++i) residual[i] *= counted_sigma[i] > 0;
    error_model_->get_whitening()->whiten(residual);
    result.push_back(std::inner_product(residual.begin(), residual.end(), residual.begin(), 0.0) /
                     double(counted_row_count));
  }
  return result;
}

// Returns the rms of `sigma` over the signal's scale: of the heads if there are any, else of the
// other rows.
double Likelihood::compute_relative_level(const Doubles& sigma) const {
  bool has_heads = false;
  for (Index i = 0; i < observations().rows(); ++i)
    has_heads |= observations().is_head[i] && !is_excluded_[i];
  Doubles relative_levels;
  for (Index i = 0; i < observations().rows(); ++i) {
    if (observations().is_head[i] == has_heads && !is_excluded_[i])
      relative_levels.push_back(sigma[i] / scale_[i]);
  }
  return compute_rms(relative_levels);
}

double Likelihood::get_residual_unit() const {
  Doubles sigma;
  for (const double norm : factorize_noise()->compute_column_norms())
    sigma.push_back(norm > 0 ? 1 / double(float(norm)) : 0);  // as rounded on the device
  return compute_relative_level(sigma);
}

double Likelihood::step_size(const Guidance& guidance) const {
  const double gamma = relative_noise(), eta = double(observations().rows()) / double(cells_);
  const double density_weight = eta / (eta + guidance.c * gamma * gamma);
  return guidance.zeta_min + (guidance.zeta_max - guidance.zeta_min) * density_weight;
}

ObservationModel Likelihood::whiten_by_noise() const {
  return make_observation_model(make_noise(factorize_noise()));
}

ObservationModel Likelihood::unweighted() const {
  return make_observation_model(make_diagonal_noise(std::vector<float>(value_.size(), 1)));
}

ObservationModel Likelihood::make_observation_model(NoiseModelFactory noise) const {
  return {&observation_operator_, value_, std::move(noise), physics_, 1, margin_};
}

}  // namespace ldps
