// Moves a sample of the posterior under the Gaussian fit to the posterior under the diffusion
// prior. Names follow the equations of docs/explanation/annealing.md.
#pragma once

#include "samplers/annealing_schedule.h"
#include "samplers/lbfgs_solver.h"

namespace ldps {

// The random numbers of one pass over a schedule.
struct NoiseSource {
  std::uint64_t seed;
  SampleIndices samples;
  const Tensor* signs = nullptr;  // ±1 for each sample and column, or null

  // Multiplies `values` by the leading columns of `signs`.
  void apply_signs(Stream& stream, const Tensor& values) const {
    if (signs) stream.apply(Function::mul, values, values, signs->columns(0, values.cols));
  }
};

// The state of one stream.
class Annealer {
 public:
  // `solver` holds x, and `b` is the draw of N(0, C₀⁻¹) that randomises the prior's mean.
  Annealer(const Context& context, const Coordinates& coordinates, LbfgsSolver& solver,
           const Tensor& b);

  // Updates solver.x, whose gradient the solver must hold, and reports `progress_fraction` of each
  // sample's work. Uses draws from 2. With `ScheduleKind::annealing`, x must be the approximate
  // optimum for b and ξ. With `continuation` it must be independent of them, and b is overwritten.
  void run(const AnnealingSchedule& schedule, ScheduleKind kind, const NoiseSource& source,
           double progress_fraction);

 private:
  void draw_noise(const NoiseSource& source, int draw_index);
  void update_pseudo_observation(double previous_tau, double tau, double k);
  void update_proximal_center(const AnnealingSchedule::Step& step);
  void make_sample_stationary(double tau);
  void update_drift(const AnnealingSchedule::Step& step);

  const Context context_;
  Stream& stream_;
  const Coordinates& coordinates_;
  LbfgsSolver& solver_;
  const Tensor b_;

  // In coordinates.
  const Tensor noise_ = coordinates_.allocate();      // n, before scaling
  const Tensor noise_sum_ = coordinates_.allocate();  // N
  const Tensor b_minus_noise_sum_ = coordinates_.allocate();
  const Tensor w_ = coordinates_.allocate();
  const Tensor c_w_ = coordinates_.allocate();  // C w
  const Tensor x_minus_c_w_ = coordinates_.allocate();
  // In latent space, since a conversion to coordinates costs two products with the basis.
  const Tensor latent_noise_ = context_.allocate_latent();
  const Tensor nu_ = context_.allocate_latent();
  const Tensor noisy_latent_ = context_.allocate_latent();
  const Tensor epsilon_ = context_.allocate_latent();
  const Tensor denoised_ = context_.allocate_latent();  // m
  const Tensor sigma_w_ = context_.allocate_latent();   // Σ w
  const Tensor drift_ = context_.allocate_latent();
  // One value per sample.
  const Tensor w_c_w_ = context_.allocate_scalar();      // wᵀC w
  const Tensor w_sigma_w_ = context_.allocate_scalar();  // wᵀΣ w
  const Tensor kappa_ = context_.allocate_scalar();
};

}  // namespace ldps
