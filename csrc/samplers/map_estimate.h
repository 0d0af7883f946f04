// The setup that an ensemble shares: the most probable latent under the prior's Gaussian fit, and
// the Jacobian there. It depends on the data and the warm start alone, not on the seed.
#pragma once

#include "samplers/linearization.h"
#include "samplers/preconditioner.h"

namespace ldps {

struct MapEstimate : Linearization {
  std::shared_ptr<const GaussianFit> prior;
  std::vector<float> point;                // in the prior's coordinates (coordinates.h)
  std::vector<float> residual;             // W (G − d) at `point`
  std::vector<float> prior_mean_residual;  // the same at the prior's mean
  std::vector<float> misfit_gradient;      // of ½ ‖residual‖² at `point`, without compression
  float decrement = 0;                     // the expected fall of the objective in one more step
  double gradients = 0;                    // the cost; a forward pass, a VJP or a JVP counts as ½

  double compute_prior_term() const;  // as a χ²
  double compute_objective() const { return sum_squares(residual) + compute_prior_term(); }
};

struct SearchOptions {
  // Raises the data's weight gradually and converges further, at several times the cost.
  bool is_annealed = false;
  // Latents whose mean is the first iterate, in place of the prior's mean; or empty.
  std::span<const float> start{};
};

MapEstimate find_map_estimate(Backend& backend, const Plan& plan,
                              const ObservationModel& observation_model,
                              std::shared_ptr<const GaussianFit> prior,
                              const ProgressCallback& progress, const SearchOptions& options = {});

// Returns G at the MAP estimate, in every row.
std::vector<float> predict_readings(Backend& backend, const Plan& plan,
                                    const ObservationModel& observation_model,
                                    const MapEstimate& estimate);

}  // namespace ldps
