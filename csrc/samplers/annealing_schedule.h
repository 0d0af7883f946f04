// The noise levels that the annealing visits. See docs/explanation/annealing.md.
#pragma once

#include <deque>
#include <mutex>

#include "samplers/map_estimate.h"

namespace ldps {

// `annealing` starts at the prior's largest standard deviation, and `continuation` at its rms one.
enum class ScheduleKind { annealing, continuation };

struct AnnealingSchedule {
  struct Step {
    int timestep;  // the denoiser's
    NoiseLevel level;
  };
  std::vector<Step> steps;
  double retention;  // k = 1 − relaxation
  // ln det(I + A C Aᵀ) at the first step, as a fraction of its value under the prior.
  double information_fraction;
};

// Each noise level needs a factorisation, so a schedule is computed on first use. The streams that
// need it share that work.
class LazySchedule {
 public:
  // `plan` and `estimate` must outlive the object. `step_count` must be positive.
  LazySchedule(const Plan& plan, const MapEstimate& estimate, ScheduleKind kind, int step_count,
               double relaxation);

  const AnnealingSchedule& get(Stream& stream) const;

 private:
  const Plan& plan_;
  const MapEstimate& estimate_;
  const std::vector<int> timesteps_;
  const double relaxation_;
  std::vector<double> taus_{0};  // 0, then each distinct τ of the steps
  mutable std::mutex mutex_;
  mutable std::optional<NoiseLevelFactory> factory_;
  // Each level's mutex is held while it is computed.
  mutable std::deque<std::pair<std::mutex, std::optional<NoiseLevel>>> levels_;
  mutable std::optional<AnnealingSchedule> schedule_;
};

}  // namespace ldps
