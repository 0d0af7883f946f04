#include "samplers/lbfgs_solver.h"

#include <algorithm>

namespace ldps {
namespace {

// An increase of the objective below this is statistically insignificant, and may be rounding.
constexpr double kMaxAcceptedIncrease = 0.1;

}  // namespace

using enum Function;

LbfgsSolver::LbfgsSolver(const Context& context, const Coordinates& coordinates,
                         const NoiseLevel& level, int max_history)
    : x(coordinates.allocate()),
      proximal_center(coordinates.allocate()),
      data_perturbation(
          context.stream.allocate_tensor(context.batch, context.forward_map.readings())),
      residual(context.stream.allocate_tensor(context.batch, context.forward_map.readings())),
      misfit(context.allocate_scalar()),
      misfit_gradient(coordinates.allocate()),
      decrement(context.allocate_scalar()),
      is_active(context.allocate_scalar()),
      context_(context),
      coordinates_(coordinates),
      preconditioner_(context.stream, context.batch, level) {
  for (int i = 0; i < max_history; ++i) {
    history_.push_back({coordinates.allocate(), coordinates.allocate(), coordinates.allocate(),
                        context.allocate_scalar(), context.allocate_scalar()});
  }
}

const Tensor& LbfgsSolver::evaluate_misfit(const Tensor& point, const Tensor& value) {
  Stream& stream = context_.stream;
  const Tensor& point_residual = context_.forward_map.residual(coordinates_.to_latent(point));
  stream.apply(sub, point_residual, point_residual, data_perturbation);
  stream.dot(value, point_residual, point_residual);
  stream.apply(mul, value, value, 0.5);
  return point_residual;
}

void LbfgsSolver::compute_misfit_gradient(const Tensor& point_residual, const Tensor& gradient) {
  context_.forward_map.compute_vjp(point_residual, latent_gradient_);
  coordinates_.from_direction(gradient, latent_gradient_);
}

void LbfgsSolver::evaluate_start(const Tensor& initial_x) {
  Stream& stream = context_.stream;
  stream.apply(copy, x, initial_x);
  stream.apply(copy, max_step_scale_, 1);
  stream.apply(copy, is_active, 1);
  stream.apply(copy, is_rejected_, 0);
  history_size_ = 0;
  misfit_weight_ = 1;
  context_.forward_map.reset();
  stream.apply(copy, residual, evaluate_misfit(x, misfit));
}

void LbfgsSolver::differentiate_start() { compute_misfit_gradient(residual, misfit_gradient); }

void LbfgsSolver::start(const Tensor& initial_x) {
  evaluate_start(initial_x);
  differentiate_start();
}

void LbfgsSolver::restore_warm_start() {
  if (!context_.forward_map.has_solver()) return;
  context_.forward_map.reset();
  context_.forward_map.predict(coordinates_.to_latent(x));
}

// Sets pair.y and pair.rho. Skips a pair along which the objective is much flatter than the prior
// alone, or whose step is so short that its change of gradient is mostly rounding.
void LbfgsSolver::update_curvature(const Pair& pair, const NoiseLevel& level) {
  Stream& stream = context_.stream;
  stream.apply(mul, pair.y, pair.s, level.precision);
  stream.dot(min_curvature_, pair.s, pair.y);
  stream.apply(fma, min_curvature_, min_curvature_, 0.2, 1e-5);
  stream.apply(fma, pair.y, pair.misfit_y, misfit_weight_, pair.y);
  stream.dot(curvature_, pair.s, pair.y);
  stream.apply(gt, is_accepted_, curvature_, min_curvature_);
  stream.apply(div, pair.rho, 1, curvature_);
  stream.apply(where, pair.rho, is_accepted_, pair.rho, 0);
}

// direction_ ← H⁻¹ direction_, by the two-loop recursion.
void LbfgsSolver::apply_inverse_hessian(const NoiseLevel& level) {
  Stream& stream = context_.stream;
  const std::span pairs(history_.data(), history_size_);
  for (const Pair& pair : pairs) {
    update_curvature(pair, level);
    stream.dot(pair.alpha, pair.s, direction_);
    stream.apply(mul, pair.alpha, pair.alpha, pair.rho);
    stream.apply(neg, coefficient_, pair.alpha);
    stream.axpby(direction_, 1, direction_, coefficient_, pair.y);
  }
  preconditioner_.apply(level, direction_, direction_);
  for (auto pair = pairs.rbegin(); pair != pairs.rend(); ++pair) {
    stream.dot(coefficient_, pair->y, direction_);
    stream.apply(mul, coefficient_, coefficient_, pair->rho);
    stream.apply(sub, coefficient_, pair->alpha, coefficient_);
    stream.axpby(direction_, 1, direction_, coefficient_, pair->s);
  }
}

// A solve may fail at a distant trial point. That step is rejected, and leaves no curvature pair.
void LbfgsSolver::discard_failed_trials(const Pair& pair) {
  Stream& stream = context_.stream;
  stream.dot(is_accepted_, pair.misfit_y, pair.misfit_y);
  stream.apply(add, is_accepted_, is_accepted_, trial_misfit_);
  stream.apply(gt, is_accepted_, INFINITY, is_accepted_);
  stream.apply(where, pair.s, is_accepted_, pair.s, 0);
  stream.apply(where, pair.misfit_y, is_accepted_, pair.misfit_y, 0);
  stream.apply(where, trial_misfit_, is_accepted_, trial_misfit_, INFINITY);
}

void LbfgsSolver::accept_or_reject(const Tensor& step, const Tensor& trial_residual,
                                   const NoiseLevel& level) {
  Stream& stream = context_.stream;
  // The prior term is quadratic, so its change is the step times its gradient at the midpoint.
  stream.apply(mul, midpoint_gradient_, step, level.precision);
  stream.axpby(midpoint_gradient_, 1, prior_gradient_, 0.5, midpoint_gradient_);
  stream.dot(objective_change_, midpoint_gradient_, step);
  stream.apply(sub, misfit_change_, trial_misfit_, misfit);
  stream.apply(fma, objective_change_, misfit_change_, misfit_weight_, objective_change_);

  stream.apply(gt, is_accepted_, kMaxAcceptedIncrease, objective_change_);
  // A solver does not exactly reproduce the values of an inactive row.
  const bool has_solver = context_.forward_map.has_solver();
  if (has_solver) stream.apply(mul, is_accepted_, is_accepted_, is_active);
  stream.apply(sub, is_rejected_, 1, is_accepted_);
  stream.apply(where, residual, is_accepted_, trial_residual, residual);
  stream.apply(where, x, is_accepted_, trial_x_, x);
  stream.apply(where, misfit_gradient, is_accepted_, trial_gradient_, misfit_gradient);
  stream.apply(where, misfit, is_accepted_, trial_misfit_, misfit);
  stream.apply(where, growth_factor_, is_accepted_, 2, 0.5);
  if (has_solver) stream.apply(where, growth_factor_, is_active, growth_factor_, 1);
  stream.apply(mul, max_step_scale_, max_step_scale_, growth_factor_);
  stream.apply(min, max_step_scale_, max_step_scale_, 1);

  // The monitor must see a NaN even in a rejected step. This difference is 0 or NaN. A solver
  // reports its own failures.
  stream.apply(sub, objective_change_, objective_change_, objective_change_);
  context_.monitor.finish_step(has_solver ? is_active : objective_change_);
}

void LbfgsSolver::compute_direction(const NoiseLevel& level, size_t max_history) {
  Stream& stream = context_.stream;
  history_size_ = std::min(history_size_, max_history);
  stream.apply(sub, prior_gradient_, x, proximal_center);
  stream.apply(mul, prior_gradient_, prior_gradient_, level.precision);
  stream.apply(fma, gradient_, misfit_gradient, misfit_weight_, prior_gradient_);
  stream.apply(copy, direction_, gradient_);
  apply_inverse_hessian(level);
}

void LbfgsSolver::take_step(const NoiseLevel& level, size_t max_history) {
  Stream& stream = context_.stream;
  // Trust region: clip the step norm to 0.5 · sqrt(total_variance), so that the networks' inputs
  // stay near their training distribution.
  stream.dot(step_scale_, direction_, direction_);
  stream.apply(div, step_scale_, coordinates_.prior.total_variance / 4, step_scale_);
  stream.apply(sqrt, step_scale_, step_scale_);
  stream.apply(min, step_scale_, step_scale_, max_step_scale_);
  stream.apply(neg, step_scale_, step_scale_);

  history_size_ = std::min({history_size_ + 1, max_history, history_.size()});
  std::rotate(history_.begin(), history_.begin() + history_size_ - 1,
              history_.begin() + history_size_);
  const Pair& newest = history_.front();
  stream.apply(mul, newest.s, direction_, step_scale_);
  // An inactive row evaluates x again, which leaves a pair that `update_curvature` skips.
  stream.apply(where, newest.s, is_active, newest.s, 0);
  stream.apply(add, trial_x_, x, newest.s);
  const Tensor& trial_residual = evaluate_misfit(trial_x_, trial_misfit_);
  compute_misfit_gradient(trial_residual, trial_gradient_);
  stream.apply(sub, newest.misfit_y, trial_gradient_, misfit_gradient);
  if (context_.forward_map.has_solver()) discard_failed_trials(newest);
  accept_or_reject(newest.s, trial_residual, level);
}

void LbfgsSolver::iterate(const NoiseLevel& level, size_t max_history) {
  compute_direction(level, max_history);
  take_step(level, max_history);
}

bool LbfgsSolver::iterate_unless_converged(const NoiseLevel& level, double tolerance) {
  Stream& stream = context_.stream;
  compute_direction(level, history_.size());
  stream.dot(decrement, gradient_, direction_);
  // A row whose decrement is NaN stays active, so that the monitor reports it.
  stream.apply(abs, decrement, decrement);
  stream.apply(gt, has_converged_, tolerance, decrement);
  stream.apply(where, is_active, has_converged_, 0, is_active);
  if (!is_any_set(stream, is_active)) return false;
  take_step(level, history_.size());
  return true;
}

}  // namespace ldps
