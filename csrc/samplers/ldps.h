// The paper's sampler: DDIM, with each step corrected by a guidance rule.
#pragma once

#include "samplers/sampler.h"

namespace ldps {

// ẑ = (z − √(1−a) ε) / √a with ε = denoiser(z, t), and the misfit's gradient through it.
class Tweedie {
 public:
  explicit Tweedie(const Context& context);

  void estimate(const Tensor& z, int t);
  // gradient = ∇_z ½‖residual(ẑ)‖² at the last estimate. Returns the residual.
  const Tensor& differentiate();
  void compute_vjp();  // gradient ← (∂ẑ/∂z)ᵀ gradient

  const Tensor epsilon, clean, gradient;

 private:
  const Context context_;
  const Tensor denoiser_vjp_;
  double signal_scale_ = 1, noise_scale_ = 0;  // √a and √(1−a)
};

// A step of DDIM, after ẑ is estimated and before z is updated.
struct DdimStep {
  int index;         // 0 at the first step
  double a, next_a;  // ᾱ here and at the next step
  const Tensor& z;
  Tweedie& tweedie;
  const Tensor& scale;
};

// Sets `scale` and `tweedie.gradient`, whose product the step adds to z.
using Rule = std::function<void(const DdimStep&)>;
using RuleFactory = std::function<Rule(const Context&)>;

// Returns the timesteps round(linspace(T − 1, 0, steps))
std::vector<int> make_ddim_schedule(const Plan& plan, int steps);

// Samples the prior if `make_rule` is empty.
SamplerFactory make_ldps_sampler(int steps, const RuleFactory& make_rule = {});

}  // namespace ldps
