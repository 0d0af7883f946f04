// Minimises ½ (x − c)ᵀ C⁻¹ (x − c) + ½ ‖residual(x) − ξ‖² by preconditioned L-BFGS, where c is
// `proximal_center` and ξ is `data_perturbation`. There is no line search: each iteration takes one
// gradient, and each sample accepts or rejects its step through a mask. c and the noise level,
// which defines C, may change between iterations.
#pragma once

#include "samplers/preconditioner.h"
#include "samplers/sampler.h"

namespace ldps {

class LbfgsSolver {
 public:
  // `level` only sets the preconditioner's buffer sizes. `max_history` is the number of pairs.
  LbfgsSolver(const Context& context, const Coordinates& coordinates, const NoiseLevel& level,
              int max_history);

  // Sets x, clears the history and evaluates the misfit. `data_perturbation` must be set first.
  void start(const Tensor& initial_x);
  // The two halves of `start`: the forward pass, which sets `residual` and `misfit`, and the VJP.
  void evaluate_start(const Tensor& initial_x);
  void differentiate_start();
  // Must precede the reactivation of a row. It solves the flow at x again, if there is a solver,
  // whose warm start would otherwise depend on the steps that other rows took meanwhile.
  void restore_warm_start();
  void set_misfit_weight(double weight) { misfit_weight_ = weight; }
  // Takes one step in the active rows, using at most `max_history` pairs.
  void iterate(const NoiseLevel& level, size_t max_history = -1);
  // Deactivates each row whose estimated squared distance to the optimum, in the Hessian's metric,
  // is below `tolerance`. Takes a step and returns true unless no row is active. Waits for the
  // device.
  bool iterate_unless_converged(const NoiseLevel& level, double tolerance);
  // Whether the forward map was last evaluated at x in every row. Waits for the device.
  bool is_evaluated_at_x() const { return !is_any_set(context_.stream, is_rejected_); }

  const Tensor x, proximal_center, data_perturbation;
  const Tensor residual;  // at x, minus ξ
  const Tensor misfit;    // ½ ‖residual‖², without the misfit weight
  const Tensor misfit_gradient;
  const Tensor decrement;  // the squared distance that `iterate_unless_converged` last estimated
  const Tensor is_active;  // 1 after `start`; a row with 0 keeps its state, whatever the others do

 private:
  // One entry of the history. Only `s` and `misfit_y` persist: the rest depend on C, and each
  // iteration recomputes them.
  struct Pair {
    Tensor s;         // the step
    Tensor misfit_y;  // the change in the misfit's gradient
    Tensor y;         // misfit_y + C⁻¹ s
    Tensor rho;       // 1 / sᵀy, or 0 if the pair is skipped
    Tensor alpha;     // the coefficient of the two-loop recursion
  };

  const Tensor& evaluate_misfit(const Tensor& point, const Tensor& value);
  void compute_misfit_gradient(const Tensor& point_residual, const Tensor& gradient);
  void compute_direction(const NoiseLevel& level, size_t max_history);
  void take_step(const NoiseLevel& level, size_t max_history);
  void update_curvature(const Pair& pair, const NoiseLevel& level);
  void apply_inverse_hessian(const NoiseLevel& level);
  void discard_failed_trials(const Pair& pair);
  void accept_or_reject(const Tensor& step, const Tensor& trial_residual, const NoiseLevel& level);

  const Context context_;
  const Coordinates& coordinates_;
  const Preconditioner preconditioner_;
  std::vector<Pair> history_;  // newest first
  size_t history_size_ = 0;
  double misfit_weight_ = 1;

  const Tensor prior_gradient_ = coordinates_.allocate();  // C⁻¹ (x − c)
  const Tensor gradient_ = coordinates_.allocate();
  const Tensor direction_ = coordinates_.allocate();          // H⁻¹ times the gradient
  const Tensor midpoint_gradient_ = coordinates_.allocate();  // the prior's, at x + step / 2
  const Tensor trial_x_ = coordinates_.allocate();
  const Tensor trial_gradient_ = coordinates_.allocate();
  const Tensor latent_gradient_ = context_.allocate_latent();
  // One value per sample.
  const Tensor trial_misfit_ = context_.allocate_scalar();
  const Tensor max_step_scale_ = context_.allocate_scalar();  // halved by each rejection
  const Tensor step_scale_ = context_.allocate_scalar();
  const Tensor curvature_ = context_.allocate_scalar();
  const Tensor min_curvature_ = context_.allocate_scalar();
  const Tensor coefficient_ = context_.allocate_scalar();  // of a pair's vector, in the recursion
  const Tensor objective_change_ = context_.allocate_scalar();
  const Tensor misfit_change_ = context_.allocate_scalar();
  const Tensor is_accepted_ = context_.allocate_scalar();  // 1 or 0, for a pair or a step
  const Tensor is_rejected_ = context_.allocate_scalar();  // the last step
  const Tensor has_converged_ = context_.allocate_scalar();
  const Tensor growth_factor_ = context_.allocate_scalar();
};

}  // namespace ldps
