// The setup of an inversion: the MAP estimates, the outliers and the check against the prior. It
// depends on the data and the warm start alone, so sample i still depends only on (seed, i).
#pragma once

#include "inference/likelihood.h"
#include "inference/warning.h"
#include "samplers/families.h"

namespace ldps {

struct Setup {
  Likelihood likelihood;  // without the outliers
  std::vector<Family> families;
  std::vector<Warning> warnings{};
  double gradients = 0;  // the cost of all searches, in gradient evaluations

  const MapEstimate& get_map_estimate() const;  // of the most probable family
};

// With `check`, excludes gross outliers and throws if the prior cannot explain the other rows.
// Without it, fits every row and reports both conditions as warnings. `start` is as in
// SearchOptions.
Setup prepare_inversion(Backend& backend, const Plan& plan, const GaussianFits& priors,
                        const Likelihood& likelihood, std::span<const float> start, bool check,
                        const ProgressCallback& progress);

}  // namespace ldps
