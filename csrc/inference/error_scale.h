// Predicts the size of the surrogate's error from θ, by a log-linear regression that training fits.
// See docs/explanation/surrogate-error.md.
#pragma once

#include "samplers/map_estimate.h"

namespace ldps {

bool has_error_scale(const Plan& plan);

struct ErrorScales {
  std::vector<double> values;  // of each output, as factors on the array surrogate_error
  double gradients;            // the cost, in gradient evaluations
};

// Returns the rms of the predicted scales over a few Laplace draws around `estimate`, which is
// itself smoother than a sample. Requires `has_error_scale(plan)`.
ErrorScales predict_error_scales(Backend& backend, const Plan& plan, const MapEstimate& estimate);

}  // namespace ldps
