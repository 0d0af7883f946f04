// Draws an ensemble in rounds, until every sample is valid (docs/explanation/checks.md).
#pragma once

#include "inference/runtime.h"

namespace ldps {

// The arguments must outlive the object.
class EnsembleRun {
 public:
  EnsembleRun(Backend& backend, const Plan& plan, const SamplerFactory& factory,
              const ObservationModel& observation_model, const Ensemble& ensemble,
              const RedrawPolicy& policy, const ProgressCallback& progress);

  SamplingReport draw_samples();  // call it once

 private:
  void run_round();
  void run_batches(Index scheduled_count);
  void report_progress(double fraction);
  void require_valid_draws(Index draw_count, Index valid_count) const;

  HostLimitedBackend backend_;
  const Plan& plan_;
  const SamplerFactory& factory_;
  const ObservationModel& observation_model_;
  const Ensemble& ensemble_;
  const RedrawPolicy& policy_;
  const ProgressCallback& progress_;
  const Index sample_count_;
  DrawRound round_;
  SamplingLog log_;
  Index pending_count_;        // the samples of this round
  bool has_deferred_ = false;  // in this round
  double completed_fraction_ = 0;
  BatchSchedule schedule_{};
  std::optional<BatchRunner> runner_;  // kept while the schedule is unchanged
};

}  // namespace ldps
