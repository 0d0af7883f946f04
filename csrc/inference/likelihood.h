// The likelihood: the covariance of the observations' errors, and the observation operator
// (docs/explanation/method.md).
#pragma once

#include <cmath>

#include "inference/error_model.h"
#include "inference/sensors.h"
#include "samplers/forward_map.h"

namespace ldps {

class Likelihood {
 public:
  // Locates the wells. With `physics`, σ does not include the surrogate's error.
  Likelihood(const Plan& plan, Observations observations, Physics* physics);

  // Returns a copy in which `rows` are marginalised and do not affect any other row's σ.
  Likelihood exclude_rows(const Plan& plan, std::span<const Index> rows) const;
  // Returns a copy whose errors omit the surrogate's, for samples that a simulator corrects.
  Likelihood without_surrogate_error(const Plan& plan) const;
  // Returns a copy in which the surrogate's error is multiplied by each output's entry of `scales`,
  // and may be correlated in space. By default positions are independent, and every scale is 1.
  Likelihood with_error_scales(const Plan& plan, std::vector<double> scales,
                               bool is_correlated_in_space) const;
  const std::vector<double>& get_error_scales() const { return error_scales_; }
  // Whether that error is so small beside the noise that `with_error_scales` would not matter.
  bool is_surrogate_error_negligible(const Plan& plan) const;

  const ErrorModel& get_error_model() const { return *error_model_; }
  bool is_correlated() const { return error_model_->is_correlated(); }

  const Observations& observations() const { return *observations_; }
  const Sensors& get_sensors() const { return sensors_; }
  // Each row's marginal standard deviation: its noise, its bias and the networks' measured error.
  const std::vector<double>& sigma() const { return sigma_; }
  // Returns χ² per observation of each sample in `predicted` (samples, rows), from the whitened
  // residuals of the included rows with σ > 0; NaN if there are none.
  std::vector<double> compute_chi2(std::span<const float> predicted) const;

  // Observation models that whiten the residuals by all errors, by the measurement's alone, or not
  // at all. They refer to this object.
  ObservationModel weighted() const { return make_observation_model(weighted_noise_); }
  ObservationModel whiten_by_noise() const;
  ObservationModel unweighted() const;

  // γ: the noise relative to the signal.
  double relative_noise() const { return compute_relative_level(noise_); }
  // The factor that converts the residuals of `whiten_by_noise` to fractions of the signal. It is
  // never 0.
  double get_residual_unit() const;
  // The paper's ζ, from the sensor density η and the relative noise γ.
  double step_size(const Guidance& guidance) const;

 private:
  void update_error_model(const Plan& plan);
  void add_surrogate_errors(Covariance& covariance, const Plan& plan) const;
  std::shared_ptr<const Whitening> factorize_noise() const;
  ObservationModel make_observation_model(NoiseModelFactory noise) const;
  double compute_relative_level(const std::vector<double>& sigma) const;

  std::shared_ptr<const Observations> observations_;  // shared, since error models refer to it
  Physics* physics_;
  bool has_surrogate_error_ = !physics_;
  MarginFactory margin_;
  std::vector<double> error_scales_;  // of each output, or empty
  bool is_correlated_in_space_ = false;
  Sensors sensors_;
  CsrMatrix observation_operator_;
  Index cells_;
  std::vector<bool> is_excluded_;
  std::vector<float> value_;
  std::vector<double> scale_, noise_, sigma_;  // `noise_` is the marginal measurement error
  std::shared_ptr<const ErrorModel> error_model_;
  NoiseModelFactory weighted_noise_;
};

// Returns χ² per observation of one sample with independent errors, over the rows with σ > 0; NaN
// if there are none.
template <class Real>
double chi2(std::span<const double> value, std::span<const double> sigma, const Real* predicted) {
  double sum = 0, row_count = 0;
  for (size_t i = 0; i < value.size(); ++i) {
    if (sigma[i] > 0) sum += std::pow((value[i] - predicted[i]) / sigma[i], 2), ++row_count;
  }
  return row_count ? sum / row_count : NAN;
}

// Throws if `plan` holds a single network, which has no manifest.
const Manifest& get_manifest(const Plan& plan);

}  // namespace ldps
