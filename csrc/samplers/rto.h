// The default sampler: randomise-then-optimise, annealed into the diffusion prior.
// See docs/explanation/method.md and annealing.md.
#pragma once

#include "samplers/initial_fit.h"

namespace ldps {

// Each step takes one gradient of the decoder and the surrogate. If `steps` is not fixed, it is the
// length of the full pass, which only difficult samples take. `relaxation` is the fraction of the
// pseudo-observations that each step of that pass redraws; 0 is ancestral sampling. `plan` and
// `estimate` must outlive the result.
SamplerFactory make_rto_sampler(Backend& backend, const Plan& plan, const MapEstimate& estimate,
                                StepCount steps, double relaxation);

}  // namespace ldps
