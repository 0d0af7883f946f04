// Predicts, from the set-up alone, whether randomise-then-optimise samples are biased.
// See docs/explanation/mcmc.md.
#pragma once

#include "samplers/map_estimate.h"

namespace ldps {

struct Nonlinearity {
  // The rms change of the Jacobian across the posterior, per informed direction. That change is the
  // leading term of the bias, in posterior standard deviations.
  double value = 0;
  double gradient_count = 0;  // the cost of the measurement

  bool needs_moves() const;
};

// Takes 2 gradient evaluations for a nearly linear problem, and at most 12.
Nonlinearity measure_nonlinearity(Backend& backend, const Plan& plan,
                                  const ObservationModel& observation_model,
                                  const MapEstimate& estimate);

}  // namespace ldps
