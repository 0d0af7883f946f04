#include "inference/ensemble_run.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/text.h"
#include "plan/offsets.h"

namespace ldps {
namespace {

// With exact margins, the run fails once fewer than 1 in this many draws are valid.
constexpr Index kMaxDrawsPerValidSample = 1000;
// A predicted margin may be wrong, so after this many rounds a sample keeps its best draw.
constexpr Index kMaxPredictedRounds = 100;

// On a GPU, batch sizes are rounded up so that later ensembles reuse their memory.
Index round_sample_count(size_t count) {
  constexpr size_t kMinBatchSize = 8, kBatchSizeStep = 64;
  return std::min<Index>(std::bit_ceil(std::max(count, kMinBatchSize)),
                         round_up(count, kBatchSizeStep));
}

}  // namespace

EnsembleRun::EnsembleRun(Backend& backend, const Plan& plan, const SamplerFactory& factory,
                         const ObservationModel& observation_model, const Ensemble& ensemble,
                         const RedrawPolicy& policy, const ProgressCallback& progress)
    : backend_(backend, observation_model.physics),
      plan_(plan),
      factory_(factory),
      observation_model_(observation_model),
      ensemble_(ensemble),
      policy_(policy),
      progress_(progress),
      sample_count_(ensemble.offsets.empty() ? ensemble.samples : Index(ensemble.offsets.size())),
      round_{0, {ensemble.offsets.begin(), ensemble.offsets.end()}},
      pending_count_(sample_count_) {
  if (observation_model.has_margin(plan)) log_.margins.assign(ensemble.samples, -INFINITY);
}

SamplingReport EnsembleRun::draw_samples() {
  SamplingReport report{};
  for (Index draw_count = 0; pending_count_ > 0; ++round_.index) {
    draw_count += pending_count_;
    run_round();
    round_.offsets = std::exchange(log_.invalid_offsets, {});
    std::ranges::sort(round_.offsets);
    pending_count_ = Index(round_.offsets.size());
    report.invalid_count += pending_count_;
    if (!observation_model_.margin) {
      require_valid_draws(draw_count, sample_count_ - pending_count_);
    } else if (round_.index + 1 == kMaxPredictedRounds) {
      break;
    }
  }
  for (const Index offset : round_.offsets) report.dry_samples.push_back(ensemble_.first + offset);
  if (progress_) progress_(1);
  std::ranges::sort(log_.redraws, {}, &Redraw::sample);
  report.redraws = std::move(log_.redraws);
  report.gradient_count = log_.gradient_count;
  return report;
}

// Draws each sample of the round once, including those that a batch defers.
void EnsembleRun::run_round() {
  const auto get_scheduled_count = [&] {
    const size_t count = round_.offsets.size();
    return plan_.has_flow() ? Index(count) : round_sample_count(count);
  };
  has_deferred_ = false;
  run_batches(round_.offsets.empty() ? sample_count_ : get_scheduled_count());
  has_deferred_ = true;
  while (!(round_.offsets = std::exchange(log_.deferred_offsets, {})).empty()) {
    std::ranges::sort(round_.offsets);
    run_batches(get_scheduled_count());
  }
}

void EnsembleRun::run_batches(Index scheduled_count) {
  const BatchSchedule schedule = backend_.schedule_batches(scheduled_count);
  if (!runner_ || schedule.stream_count != schedule_.stream_count ||
      schedule.batch != schedule_.batch) {
    const auto make_worker = [this](Stream& stream, int batch, const ProgressCounter& advance) {
      const auto workspace =
          std::make_shared<SamplerWorkspace>(stream, plan_, batch, observation_model_, advance);
      return std::bind_front(&BatchSampler::draw_batch,
                             std::make_shared<BatchSampler>(workspace, factory_, observation_model_,
                                                            ensemble_, policy_, round_, log_));
    };
    schedule_ = schedule;
    runner_.emplace(
        backend_, schedule, [this](double fraction) { report_progress(fraction); }, make_worker);
  }
  runner_->run(round_.offsets.empty() ? sample_count_ : Index(round_.offsets.size()));
}

// `fraction` is that of the runner's samples. The last 1% of the progress is for deferred samples.
void EnsembleRun::report_progress(double fraction) {
  if (!progress_) return;
  double remaining_count = has_deferred_ ? 0 : (1 - fraction) * double(pending_count_);
  {
    const std::lock_guard lock(log_.mutex);
    remaining_count += double(log_.invalid_offsets.size());
  }
  completed_fraction_ = std::max(completed_fraction_, 1 - remaining_count / double(sample_count_));
  progress_(0.99 * completed_fraction_);
}

void EnsembleRun::require_valid_draws(Index draw_count, Index valid_count) const {
  if (draw_count < kMaxDrawsPerValidSample * (valid_count + 1)) return;
  throw InvalidDraws(
      format_thousands(valid_count) + " of " + format_thousands(draw_count) +
      " draws have a valid flow solution: " +
      format_thousands(draw_count - valid_count - log_.failed_count) + " run dry, and the solve " +
      "fails for " + format_thousands(log_.failed_count) +
      ". Check the prior of K and of the parameters, the pumping rates, and any heads that lie "
      "near or below the bottom of their cells");
}

}  // namespace ldps
