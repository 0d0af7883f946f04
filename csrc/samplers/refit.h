// Fits finished samples further, to data that are shifted separately for each sample.
// See docs/explanation/correction.md.
#pragma once

#include "samplers/map_estimate.h"

namespace ldps {

// Returns the level at which a finished sample moves: the prior's if it is Gaussian, and otherwise
// one that keeps the sample's large shapes.
NoiseLevel make_refit_level(Stream& stream, const GaussianFit& prior, const Matrix& jacobian,
                            bool is_gaussian);

// The state of an ensemble on the host, with one row per sample.
struct RefitState {
  float *latents, *fields, *predicted;  // as in Ensemble
  Matrix centers;                       // c, in the prior's coordinates
  Matrix perturbations;                 // ξ, whitened
};

// In each method, `offsets` selects the rows of `state`, and row i is sample `first_sample` + i.
// The referenced arguments of the constructor must outlive the object.
class Refitter {
 public:
  // The samples come from `original_model`, whose best fit is `estimate`. They are fitted to
  // `target_model`, which predicts the same readings with smaller errors. `is_gaussian` tells
  // whether the prior is that of `estimate`.
  Refitter(Backend& backend, const Plan& plan, const ObservationModel& original_model,
           const MapEstimate& estimate, const ObservationModel& target_model, bool is_gaussian,
           std::uint64_t first_sample, ProgressCallback check_cancellation);

  // Draws a center c and a perturbation ξ for which each sample is the optimum of
  // randomise-then-optimise under the original model.
  void recover_perturbations(RefitState& state, std::span<const Index> offsets, std::uint64_t seed);

  // Moves each sample until its whitened residual under the target model, plus its row of
  // `shifts`, is as near to ξ as the prior allows. A learned prior's center is the sample itself.
  void refit(RefitState& state, const Matrix& shifts, std::span<const Index> offsets);

  // Of the target model, at the best fit.
  const Linearization& get_linearization() const { return target_estimate_; }
  double get_gradient_count() const { return gradient_count_; }

 private:
  struct Worker;
  void run_workers(const ObservationModel& model, std::span<const Index> offsets,
                   const std::function<void(Worker&)>& process);

  Backend& backend_;
  const Plan& plan_;
  const ObservationModel &original_model_, &target_model_;
  const MapEstimate& estimate_;
  const bool is_gaussian_;
  const std::uint64_t first_sample_;
  const ProgressCallback check_cancellation_;
  double gradient_count_ = 0;
  const MapEstimate target_estimate_;  // only its prior and its linearisation are set
  const NoiseLevel original_level_, target_level_;
};

}  // namespace ldps
