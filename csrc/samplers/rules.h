// Guidance rules: how the data correct a step of the paper's sampler.
// See docs/explanation/paper-sampler.md.
// Below, r is the weighted residual at ẑ, and g = ∇_z ½‖r‖².
#pragma once

#include "samplers/ldps.h"
#include "samplers/map_estimate.h"

namespace ldps {

// −ζ g / ‖g‖
RuleFactory make_normalised_rule(double zeta);

// Original DPS: −ζ ∇_z ‖r‖ = −ζ g / ‖r‖
RuleFactory make_dps_rule(double zeta);

// DiffStateGrad: the normalised step, projected on the leading singular vectors of z.
RuleFactory make_diffstategrad_rule(double zeta);

// JAPS, times ζ. Each step takes this many gradients of decoder and surrogate.
inline constexpr int kJapsGradients = 3;
RuleFactory make_japs_rule(Backend& backend, const Plan& plan, const MapEstimate& estimate,
                           int steps, double zeta);

// Rescales g, and sets `scale` so that scale · g is the normalised step.
class GradientNormaliser {
 public:
  GradientNormaliser(const Context& context, double zeta);
  void operator()(const Tensor& g, const Tensor& scale) const;

 private:
  Stream& stream_;
  double zeta_;
  Tensor magnitudes_, ones_, norm_;
};

}  // namespace ldps
