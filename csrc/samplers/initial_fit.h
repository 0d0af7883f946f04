// Randomise-then-optimise under the prior's Gaussian fit: the whole sampler for a Gaussian prior,
// and the start of the annealing for any other. See docs/explanation/method.md.
#pragma once

#include "samplers/lbfgs_solver.h"
#include "samplers/map_estimate.h"

namespace ldps {

struct StepCount {
  int value;
  bool is_fixed;  // otherwise it is a limit, and a sample stops once it has converged
};

struct InitialFitConstants;

// Returns what all samples share. `estimate` must outlive the result.
std::shared_ptr<const InitialFitConstants> prepare_initial_fit(Stream& stream,
                                                               const MapEstimate& estimate,
                                                               StepCount steps);

// The state of one stream.
class InitialFit {
 public:
  InitialFit(const Context& context, const Coordinates& coordinates,
             std::shared_ptr<const InitialFitConstants> constants);

  // Sets `b` from the standard normal `z`, and the solver's `proximal_center` and
  // `data_perturbation`. Uses draw 1 of each sample.
  void randomize(const Tensor& z, std::uint64_t seed, SampleIndices samples);
  // Evaluates the solver's misfit, without its gradient, at the Laplace draw. Returns each sample's
  // nonlinearity there.
  const Tensor& start_at_laplace_draw();
  // Sets solver.x. Reports `progress_fraction` of each sample's work. If `steps` is not fixed, some
  // rows of the solver are left inactive, and it may have no gradient.
  void optimize(double progress_fraction);

  const Tensor b;  // N(0, C₀⁻¹), which randomises the prior's mean
  LbfgsSolver solver;

 private:
  void draw_from_laplace_approximation();
  void measure_nonlinearity();
  void compute_prior_term(const Tensor& out, const Tensor& x);
  void prefer_warm_start();

  const Context context_;
  Stream& stream_;
  const Coordinates& coordinates_;
  const std::shared_ptr<const InitialFitConstants> constants_;
  const Preconditioner preconditioner_;
  const Tensor row_basis_;   // B, or empty if the networks take its place
  const Tensor projection_;  // one value per row of the Jacobian
  const Tensor readings_ = stream_.allocate_tensor(context_.batch, solver.residual.cols);
  const Tensor initial_x_ = coordinates_.allocate();
  const Tensor offset_ = coordinates_.allocate();  // the Laplace draw minus the MAP estimate
  const Tensor weighted_offset_ = coordinates_.allocate();
  const Tensor latent_ = context_.allocate_latent();
  // One value per sample.
  const Tensor nonlinearity_ = context_.allocate_scalar();
  const Tensor needs_steps_ = context_.allocate_scalar();
  const Tensor needs_tempering_ = context_.allocate_scalar();
  const Tensor prior_term_ = context_.allocate_scalar();
  const Tensor objective_ = context_.allocate_scalar();
  const Tensor warm_objective_ = context_.allocate_scalar();
  const Tensor is_warm_ = context_.allocate_scalar();
};

// The sampler for a prior that is its Gaussian fit. `estimate` must outlive the result.
SamplerFactory make_gaussian_sampler(Backend& backend, const MapEstimate& estimate,
                                     StepCount steps);

}  // namespace ldps
