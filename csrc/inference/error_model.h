// The distribution of the rows' errors: the measurement's plus the networks'.
// See docs/explanation/method.md.
#pragma once

#include "core/covariance.h"
#include "inference/observations.h"

namespace ldps {

// Returns the covariance of the measurement errors: `noise` in each row, the biases that a well's
// readings share, and the covariance of `observations`, to which the result refers.
Covariance build_measurement_covariance(const Observations& observations,
                                        std::vector<double> noise);

// Copies share the factorisation. `observations` must outlive them.
class ErrorModel {
 public:
  // `total` is `measurement` plus the networks' error: it may have a larger `row_std`, and more
  // factors after those of `measurement`.
  ErrorModel(const Observations& observations, const Covariance& measurement, Covariance total,
             const std::vector<bool>& is_excluded);

  const Observations& get_observations() const { return observations_; }
  const std::shared_ptr<const Whitening>& get_whitening() const { return whitening_; }
  bool is_correlated() const { return !whitening_->get_covariance().is_diagonal(); }
  bool is_excluded(Index row) const { return whitening_->get_weights()[row] == 0; }
  Index count_rows() const { return included_count_; }  // counts the rows that are not excluded

  // Returns predicted − value in each row.
  std::vector<double> compute_residual(const float* predicted) const;
  // Returns ‖W (predicted − value)‖². `predicted` holds one sample's rows.
  double compute_chi2(const float* predicted) const;
  // Returns the quantile, at `deviations` standard deviations, of a χ² with one degree of freedom
  // per row, widened for nonlinearity and for the networks' error on unusual fields. Valid data
  // exceed the default with a probability of at most 3e-5.
  double compute_chi2_threshold(double deviations = 4) const;

  // Returns each row's |residual| in standard deviations: the larger of its marginal value, which
  // detects a wrong well, and its value given all other rows, which detects a wrong reading.
  std::vector<double> standardize(std::span<const double> residual) const;

  struct Conditional {
    double mean, standard_deviation;
  };
  // Returns the distribution of the residual of the excluded `row`, given `residual` in the rows
  // that are included.
  Conditional predict_residual(Index row, std::span<const double> residual) const;

 private:
  const Observations& observations_;
  std::shared_ptr<const Whitening> whitening_;
  Index included_count_ = 0;
  double network_share_ = 0;  // tr(Σ⁻¹ Σ_networks): the part of the expected χ² that is not noise
};

// Returns the error model of a stored result, from each row's marginal `sigma`, which is 0 in an
// excluded row. The networks' error is the part that `observations` do not account for, and counts
// as independent between rows.
ErrorModel restore_error_model(const Observations& observations, std::span<const double> sigma);

}  // namespace ldps
