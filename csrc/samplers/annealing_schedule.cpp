#include "samplers/annealing_schedule.h"

#include <algorithm>

#include "samplers/gaussian_fits.h"

namespace ldps {
namespace {

// The ratio of consecutive noise levels, each of which needs a factorisation.
constexpr double kNoiseLevelRatio = 1.2;

// ln ρ is linear between knots.
struct Knot {
  double step_fraction;
  double relative_rho;  // ρ divided by the latent's rms standard deviation
};

// τ = 1 / ρ² = ᾱ / (1 − ᾱ): the precision with which a noisy latent observes the clean one.
double compute_tau(const Plan& plan, int timestep) {
  return plan.alpha_bar[timestep] / std::max(1 - plan.alpha_bar[timestep], 1e-8);
}

// Most steps have noise and signal of similar size, since large-scale shapes are decided there.
std::vector<int> compute_timesteps(const Plan& plan, const GaussianFit& prior, ScheduleKind kind,
                                   int step_count) {
  const double rms_std = std::sqrt(prior.total_variance / double(prior.latent));
  const double max_relative_rho =
      std::max(std::sqrt(std::ranges::max(prior.variance)) / rms_std, 5.0);
  const auto knots =
      kind == ScheduleKind::annealing
          ? std::vector<Knot>{{0, max_relative_rho}, {0.12, 1.3}, {0.85, 0.35}, {1, 0.04}}
          : std::vector<Knot>{{0, 1}, {0.75, 0.35}, {1, 0.04}};
  std::vector<int> timesteps;
  const Knot* knot = knots.data();
  for (int i = 1; i <= step_count; ++i) {
    const double fraction = double(i) / step_count;
    while (fraction > knot[1].step_fraction) ++knot;
    const double log_rho = std::lerp(
        std::log(knot[0].relative_rho), std::log(knot[1].relative_rho),
        (fraction - knot[0].step_fraction) / (knot[1].step_fraction - knot[0].step_fraction));
    const double exponent = std::round(log_rho / std::log(kNoiseLevelRatio));
    timesteps.push_back(find_timestep(plan, rms_std * std::pow(kNoiseLevelRatio, exponent)));
  }
  return timesteps;
}

}  // namespace

LazySchedule::LazySchedule(const Plan& plan, const MapEstimate& estimate, ScheduleKind kind,
                           int step_count, double relaxation)
    : plan_(plan),
      estimate_(estimate),
      timesteps_(compute_timesteps(plan, *estimate.prior, kind, step_count)),
      relaxation_(relaxation) {
  for (const int timestep : timesteps_) {
    if (const double tau = compute_tau(plan_, timestep); tau != taus_.back()) taus_.push_back(tau);
  }
  levels_.resize(taus_.size());
}

const AnnealingSchedule& LazySchedule::get(Stream& stream) const {
  {
    const std::lock_guard lock(mutex_);
    if (schedule_) return *schedule_;
    if (!factory_) factory_.emplace(stream, *estimate_.prior, estimate_.jacobian);
  }
  // The first pass skips the levels that other streams are computing, and the second waits for
  // them.
  for (const bool should_wait : {false, true}) {
    for (size_t i = 0; i < taus_.size(); ++i) {
      auto& [level_mutex, level] = levels_[i];
      const auto lock = should_wait ? std::unique_lock(level_mutex)
                                    : std::unique_lock(level_mutex, std::try_to_lock);
      if (lock && !level) level = factory_->make_level(stream, taus_[i]);
    }
  }
  const std::lock_guard lock(mutex_);
  if (schedule_) return *schedule_;
  std::vector<AnnealingSchedule::Step> steps;
  for (const int timestep : timesteps_) {
    const auto tau = std::ranges::find(taus_, compute_tau(plan_, timestep));
    steps.push_back({timestep, *levels_[tau - taus_.begin()].second});
  }
  const double information_fraction =
      steps[0].level.log_determinant / levels_[0].second->log_determinant;
  schedule_ = {std::move(steps), 1 - relaxation_, information_fraction};
  return *schedule_;
}

}  // namespace ldps
