#include "samplers/ldps.h"

namespace ldps {

Tweedie::Tweedie(const Context& context)
    : epsilon(context.allocate_latent()),
      clean(context.allocate_latent()),
      gradient(context.allocate_latent()),
      context_(context),
      denoiser_vjp_(context.allocate_latent()) {}

void Tweedie::estimate(const Tensor& z, int t) {
  const double a = context_.plan.alpha_bar[t];
  signal_scale_ = std::sqrt(a);
  noise_scale_ = std::sqrt(1 - a);
  context_.stream.forward(Net::denoiser, z, epsilon, t);
  context_.stream.axpby(clean, 1 / signal_scale_, z, -noise_scale_ / signal_scale_, epsilon);
}

const Tensor& Tweedie::differentiate() {
  const Tensor& residual = context_.forward_map.residual(clean);
  context_.forward_map.compute_vjp(residual, gradient);
  compute_vjp();
  return residual;
}

void Tweedie::compute_vjp() {
  context_.stream.vjp(Net::denoiser, gradient, denoiser_vjp_);
  context_.stream.axpby(gradient, 1 / signal_scale_, gradient, -noise_scale_ / signal_scale_,
                        denoiser_vjp_);
}

// Rounds ties to even, as NumPy and PyTorch do.
std::vector<int> make_ddim_schedule(const Plan& plan, int steps) {
  const Index last_timestep = Index(plan.alpha_bar.size()) - 1,
              interval_count = std::max(steps - 1, 1);
  std::vector<int> timesteps;
  for (int i = 0; i < steps; ++i) {
    const Index numerator = last_timestep * (interval_count - i),
                quotient = numerator / interval_count,
                twice_remainder = 2 * (numerator % interval_count);
    timesteps.push_back(int(quotient + (twice_remainder > interval_count ||
                                        (twice_remainder == interval_count && quotient % 2 == 1))));
  }
  return timesteps;
}

SamplerFactory make_ldps_sampler(int steps, const RuleFactory& make_rule) {
  return [=](const Context& context) -> Sampler {
    return [=, timesteps = make_ddim_schedule(context.plan, steps),
            rule = make_rule ? make_rule(context) : Rule(), tweedie = Tweedie(context),
            scale = context.allocate_scalar()](const Tensor& z, std::uint64_t,
                                               SampleIndices) mutable {
      Stream& stream = context.stream;
      const auto& alpha_bar = context.plan.alpha_bar;
      for (int i = 0; i < steps; ++i) {
        const double next_a = i + 1 < steps ? alpha_bar[timesteps[i + 1]] : 1;
        tweedie.estimate(z, timesteps[i]);
        if (rule) rule({i, alpha_bar[timesteps[i]], next_a, z, tweedie, scale});
        // z ← √a′ ẑ + √(1−a′) ε + the rule's correction
        stream.axpby(z, std::sqrt(next_a), tweedie.clean, std::sqrt(1 - next_a), tweedie.epsilon);
        if (rule) stream.axpby(z, 1, z, scale, tweedie.gradient);
        context.monitor.finish_step(z);
        context.advance(double(context.batch) / steps);
      }
      return LastEvaluation::elsewhere;
    };
  };
}

}  // namespace ldps
