// JAPS (Hen, Tirer, Giryes and Abu-Hussein, arXiv:2511.18471). With c = (1−a) / √a and J = ∂ẑ/∂z:
//
//   δ = argmin ½‖r(ẑ + δ)‖² + ½‖δ‖² / c,   u = Jᵀδ,   ẑ ← ẑ + ζ u ⟨δ, u⟩ / ⟨u, u⟩
//
// For a linear r with Jacobian A, δ is the authors' −c Aᵀ(I + c A Aᵀ)⁻¹ r, and their ζ is 1. The
// minimisation needs no product with A itself, which a VJP cannot give.
#include "samplers/lbfgs_solver.h"
#include "samplers/rules.h"

namespace ldps {
namespace {

using enum Function;

// The ratio of consecutive values of c, each of which needs a factorisation.
constexpr double kNoiseLevelRatio = 1.1;

struct JapsConstants {
  std::shared_ptr<const GaussianFit> prior;
  Tensor map_point;
  double zeta;
  std::vector<NoiseLevel> levels;
  std::vector<size_t> level_of_step;
};

double compute_noise_variance(double alpha_bar) { return std::max(1 - alpha_bar, 1e-8); }

class JapsRule {
 public:
  JapsRule(const Context& context, std::shared_ptr<const JapsConstants> constants)
      : context_(context),
        constants_(std::move(constants)),
        coordinates_(context.stream, *constants_->prior, context.batch),
        monitor_(context.stream, context.batch),
        solver_({context.stream, context.plan, context.batch, context.forward_map, monitor_,
                 context.advance},
                coordinates_, constants_->levels[0], kJapsGradients) {}

  void compute_correction(const DdimStep& step) {
    Stream& stream = context_.stream;
    // ẑ changes little between steps, so each minimisation continues from the previous one.
    if (step.index == 0) {
      monitor_.start();
      solver_.start(constants_->map_point);
    }
    stream.apply(sub, delta_, step.tweedie.clean, constants_->prior->mean);
    coordinates_.from_direction(solver_.proximal_center, delta_);
    const NoiseLevel& level = constants_->levels[constants_->level_of_step[step.index]];
    for (int i = 0; i < kJapsGradients; ++i) solver_.iterate(level);
    stream.apply(sub, delta_, coordinates_.to_latent(solver_.x), step.tweedie.clean);

    const Tensor &u = step.tweedie.gradient, &scale = step.scale;
    stream.apply(copy, u, delta_);
    step.tweedie.compute_vjp();
    stream.dot(scale, delta_, u);
    stream.dot(squared_norm_, u, u);
    stream.apply(div, scale, scale, squared_norm_);
    stream.apply(where, scale, squared_norm_, scale, 0);
    // ε changes with ẑ, so that the two still add up to z.
    const double epsilon_coefficient =
        std::sqrt((1 - step.next_a) * step.a / compute_noise_variance(step.a));
    stream.apply(mul, scale, scale,
                 constants_->zeta * (std::sqrt(step.next_a) - epsilon_coefficient));
    // Makes the step non-finite if the solver rejected a NaN.
    stream.apply(div, scale, scale, monitor_.get_finite_mask());
  }

 private:
  const Context context_;
  const std::shared_ptr<const JapsConstants> constants_;
  const Coordinates coordinates_;
  NonFiniteMonitor monitor_;  // separate, since the solver's iterations are not sampler steps
  LbfgsSolver solver_;
  const Tensor delta_ = context_.allocate_latent(), squared_norm_ = context_.allocate_scalar();
};

}  // namespace

RuleFactory make_japs_rule(Backend& backend, const Plan& plan, const MapEstimate& estimate,
                           int steps, double zeta) {
  const auto stream = backend.open_stream({1, 1});
  const auto constants = std::make_shared<JapsConstants>();
  constants->prior = estimate.prior;
  constants->map_point = stream->upload_constant(estimate.point);
  constants->zeta = zeta;
  std::vector<double> precisions;
  for (const int t : make_ddim_schedule(plan, steps)) {
    const double a = plan.alpha_bar[t], c = compute_noise_variance(a) / std::sqrt(a);
    const double precision =
        std::pow(kNoiseLevelRatio, -std::round(std::log(c) / std::log(kNoiseLevelRatio)));
    if (precisions.empty() || precision != precisions.back()) precisions.push_back(precision);
    constants->level_of_step.push_back(precisions.size() - 1);
  }
  GaussianFit flat_prior = *estimate.prior;  // the objective has no prior term
  flat_prior.variance.assign(flat_prior.size, INFINITY);
  const NoiseLevelFactory factory(*stream, flat_prior, estimate.jacobian);
  for (const double precision : precisions)
    constants->levels.push_back(factory.make_level(*stream, precision));
  return [constants](const Context& context) -> Rule {
    return std::bind_front(&JapsRule::compute_correction,
                           std::make_shared<JapsRule>(context, constants));
  };
}

}  // namespace ldps
