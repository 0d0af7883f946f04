// Determines which of a model's priors are Gaussian, and so need no denoiser.
#pragma once

#include "samplers/coordinates.h"

namespace ldps {

using GaussianFits = std::vector<std::shared_ptr<const GaussianFit>>;

// Returns the Gaussian fit of each family of the prior. Where the model does not state whether the
// fit is exact, it is compared with the denoiser.
GaussianFits load_gaussian_fits(Backend& backend, const Plan& plan);

// Returns the first timestep whose noise level ρ is at least `noise_level`, or the last timestep.
int find_timestep(const Plan& plan, double noise_level);

}  // namespace ldps
