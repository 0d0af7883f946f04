// A prior that is a mixture of families. The data determine their probabilities, and each sample
// draws its family.
#pragma once

#include "samplers/gaussian_fits.h"
#include "samplers/map_estimate.h"

namespace ldps {

struct Family {
  MapEstimate estimate;
  double probability;  // the posterior probability
};

// Returns each family's MAP estimate and posterior probability, in the model's order. Most models
// have one family.
std::vector<Family> compute_family_probabilities(Backend& backend, const Plan& plan,
                                                 const ObservationModel& observation_model,
                                                 const GaussianFits& priors,
                                                 const ProgressCallback& progress,
                                                 const SearchOptions& options);

// Returns whether `family`, one of `families`, is probable enough to be sampled.
bool is_sampled(const Family& family, std::span<const Family> families);

// Each sample uses the sampler of a family that depends on its seed and index.
SamplerFactory make_mixture_sampler(
    std::span<const Family> families,
    const std::function<SamplerFactory(const Family&)>& make_sampler);

}  // namespace ldps
