#include "samplers/annealing.h"

#include <cmath>

namespace ldps {
namespace {

using enum Function;

constexpr int kHistorySize = 8;
constexpr double kMaxKappa = 3;
// A surrogate knows only the prior's fields, and hardly responds to the noise that randomises x. A
// solver does, which biases the fit of facies, the priors that use relaxation. So they get less of
// that noise. It would narrow a continuous prior's posterior by nearly this factor.
constexpr double kSolverRandomization = 0.7;

// Returns the number of iterations that complete a Gibbs step at precision `tau`. The step's
// squared length is about 2 tr C, and the solver's trust region clips each iteration.
int count_gibbs_iterations(const GaussianFit& prior, double tau) {
  const auto compute_covariance = [&](double variance) { return 1 / (1 / variance + tau); };
  double trace = double(prior.latent - prior.rank) * compute_covariance(prior.variance.back());
  for (Index k = 0; k < prior.rank; ++k) trace += compute_covariance(prior.variance[k]);
  const double length_over_radius = std::sqrt(8 * trace / prior.total_variance);
  return length_over_radius <= 1.2 ? 1 : int(std::ceil(1.25 * length_over_radius));
}

}  // namespace

Annealer::Annealer(const Context& context, const Coordinates& coordinates, LbfgsSolver& solver,
                   const Tensor& b)
    : context_(context),
      stream_(context.stream),
      coordinates_(coordinates),
      solver_(solver),
      b_(b) {}

void Annealer::run(const AnnealingSchedule& schedule, ScheduleKind kind, const NoiseSource& source,
                   double progress_fraction) {
  stream_.apply(copy, drift_, coordinates_.to_direction(solver_.x));
  stream_.apply(copy, nu_, 0);
  stream_.apply(copy, noise_sum_, 0);
  double previous_tau = 0;
  int draw_index = 2;  // 0 is z, and 1 perturbs the data
  for (const AnnealingSchedule::Step& step : schedule.steps) {
    const double tau = step.level.tau;
    // With N independent of the noise in ν, the step draws x from p(x | ν, d).
    const bool is_gibbs_step = kind == ScheduleKind::continuation && previous_tau == 0;
    draw_noise(source, draw_index++);
    update_pseudo_observation(previous_tau, tau, schedule.retention);
    if (is_gibbs_step) {
      draw_noise(source, draw_index++);
      stream_.apply(mul, noise_sum_, noise_, std::sqrt(tau));
    }
    update_proximal_center(step);
    const int iteration_count = is_gibbs_step ? count_gibbs_iterations(coordinates_.prior, tau) : 1;
    for (int i = 0; i < iteration_count; ++i) solver_.iterate(step.level, kHistorySize);
    if (is_gibbs_step) make_sample_stationary(tau);
    if (&step != &schedule.steps.back()) update_drift(step);
    context_.advance(progress_fraction * context_.batch / double(schedule.steps.size()));
    previous_tau = tau;
  }
}

void Annealer::draw_noise(const NoiseSource& source, int draw_index) {
  stream_.fill_normal(latent_noise_, source.seed, source.samples, draw_index);
  source.apply_signs(stream_, latent_noise_);
  coordinates_.from_direction(noise_, latent_noise_);
}

// ν ← k ν + (τ − k τ′) drift + n and N ← k N + n, so that ν / τ is a noisy latent of precision τ.
void Annealer::update_pseudo_observation(double previous_tau, double tau, double k) {
  const double noise_std = std::sqrt(tau - k * k * previous_tau);
  stream_.axpby(nu_, k, nu_, tau - k * previous_tau, drift_);
  stream_.axpby(nu_, 1, nu_, noise_std, latent_noise_);
  stream_.axpby(noise_sum_, k, noise_sum_, noise_std, noise_);
}

// proximal_center = m + C (b − N), where m is the denoiser's estimate of x from ν / τ. Under a
// Gaussian prior, N cancels the noise in m, and the sample stays where it is.
void Annealer::update_proximal_center(const AnnealingSchedule::Step& step) {
  const Tensor& center = solver_.proximal_center;
  const double tau = step.level.tau;
  const double signal_scale = std::sqrt(context_.plan.alpha_bar[step.timestep]);
  stream_.axpby(noisy_latent_, signal_scale / tau, nu_, signal_scale, coordinates_.prior.mean);
  stream_.forward(Net::denoiser, noisy_latent_, epsilon_, step.timestep);
  stream_.axpby(denoised_, 1 / tau, nu_, -1 / std::sqrt(tau), epsilon_);
  coordinates_.from_direction(center, denoised_);
  stream_.apply(sub, b_minus_noise_sum_, b_, noise_sum_);
  if (!context_.forward_map.has_solver() || context_.plan.manifest->relaxation == 0)
    return stream_.apply(fma, center, b_minus_noise_sum_, step.level.covariance, center);
  stream_.apply(mul, w_, b_minus_noise_sum_, step.level.covariance);
  stream_.axpby(center, 1, center, kSolverRandomization, w_);
}

// Sets N = ν − τ x, and shifts b equally. Relaxation then leaves x unchanged under a Gaussian
// prior. Otherwise it would move x towards an independent sample, which lowers the variance.
void Annealer::make_sample_stationary(double tau) {
  coordinates_.from_direction(noise_sum_, nu_);
  stream_.axpby(noise_sum_, 1, noise_sum_, -tau, solver_.x);
  stream_.apply(add, b_, b_minus_noise_sum_, noise_sum_);
}

// The data moved x by C w. The denoiser's covariance Σ = ρ² (I − √(1−ᾱ) ∂ε/∂z) converts that into a
// move that its prior allows: drift = x − C w + κ Σ w.
void Annealer::update_drift(const AnnealingSchedule::Step& step) {
  const NoiseLevel& level = step.level;
  stream_.apply(sub, c_w_, solver_.x, solver_.proximal_center);
  // Regularised: where C is far below ρ², w would be large and errors in Σ would dominate κ.
  stream_.apply(add, w_, level.covariance, 0.01 / level.tau);
  stream_.apply(div, w_, c_w_, w_);
  stream_.apply(mul, c_w_, w_, level.covariance);
  stream_.dot(w_c_w_, w_, c_w_);

  const Tensor& latent_w = coordinates_.to_direction(w_);
  const double noise_scale = std::sqrt(1 - context_.plan.alpha_bar[step.timestep]);
  stream_.vjp(Net::denoiser, latent_w, sigma_w_);
  stream_.axpby(sigma_w_, 1 / level.tau, latent_w, -noise_scale / level.tau, sigma_w_);
  stream_.dot(w_sigma_w_, latent_w, sigma_w_);

  // κ = (1 + s) wᵀC w / (wᵀC w + s wᵀΣ w). For one reading, κ Σ w is the exact update of N(m, Σ).
  const double signal_fraction = level.signal_variance / (1 + level.signal_variance);
  stream_.axpby(kappa_, 1 - signal_fraction, w_c_w_, signal_fraction, w_sigma_w_);
  stream_.apply(max, kappa_, kappa_, 1e-20);
  stream_.apply(div, kappa_, w_c_w_, kappa_);
  stream_.apply(min, kappa_, kappa_, kMaxKappa);
  stream_.apply(sub, x_minus_c_w_, solver_.x, c_w_);
  stream_.axpby(drift_, 1, coordinates_.to_direction(x_minus_c_w_), kappa_, sigma_w_);
}

}  // namespace ldps
