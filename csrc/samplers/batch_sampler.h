// Runs a sampler on batches of an ensemble, and draws failed samples again.
#pragma once

#include <atomic>
#include <mutex>

#include "samplers/sampler.h"

namespace ldps {

struct Ensemble {
  Index samples;
  std::uint64_t seed, first;
  const float* initial_noise;  // (samples, latent), or null to draw it
  float* fields;               // out: (samples, cells)
  float* predicted;            // out: (samples, observations)
  bool decode = true;          // if false, `fields` receives latents and `predicted` is unused
  float* latents = nullptr;    // out: (samples, latent), unless null
  // Latents for a warm start, or empty. Sample i starts from row i modulo their count.
  std::span<const float> start{};
  // The ascending offsets of the samples to draw; empty for all. The other rows are left unchanged.
  std::span<const Index> offsets{};
};

// Returns the seed of an attempt. Attempt 0 uses `seed` itself.
std::uint64_t derive_seed(std::uint64_t seed, std::uint64_t attempt);

// One draw of some samples. A sample that is invalid (ForwardMap::has_margin) takes another round,
// with other random numbers, and without its initial noise or warm start.
struct DrawRound {
  Index index = 0;
  std::vector<Index> offsets{};  // ascending, within the ensemble; empty for all
};

// A sample that diverges or fits poorly is drawn again, from (seed, i, attempt). It has diverged if
// it is not finite, or if its χ² exceeds `divergence_limit`.
struct RedrawPolicy {
  int max_attempts = 1;
  std::function<double(const float* predicted)> compute_chi2 = [](const float*) { return 0; };
  double divergence_limit = INFINITY;
  // A sample above `fit_limit` is replaced by the first later attempt within `replacement_limit`.
  double fit_limit = INFINITY, replacement_limit = INFINITY;
  // Once more samples than this have found no replacement, poor fits are no longer drawn again.
  Index max_poor_fit_count = 0;
};

struct Redraw {
  std::uint64_t sample;
  bool has_diverged;  // otherwise it fitted poorly
};

// Shared by an ensemble's streams.
struct SamplingLog {
  std::mutex mutex;
  std::vector<Redraw> redraws;
  std::atomic<Index> poor_fit_count{0};
  std::vector<Index> deferred_offsets;  // within the ensemble, of the deferred samples
  std::vector<Index> invalid_offsets;   // likewise, of this round's invalid samples
  Index failed_count = 0;               // the invalid draws whose solve failed, in all rounds
  std::vector<float> margins;           // of each stored sample, if there is a margin
  double gradient_count = 0;            // summed over the samples, redraws included
};

bool is_finite(const float* values, Index count);

// One instance per stream. All references must outlive it. It draws the samples of `round`, which
// may change between batches.
class BatchSampler {
 public:
  BatchSampler(std::shared_ptr<SamplerWorkspace> workspace, const SamplerFactory& factory,
               const ObservationModel& observation_model, const Ensemble& ensemble,
               const RedrawPolicy& policy, const DrawRound& round, SamplingLog& log);

  // Stores `count` of those samples from number `first`, except any that it defers. A redraw runs
  // the whole batch again, and keeps only the rows that need it.
  void draw_batch(Index first, Index count);

 private:
  struct Outcome {
    std::string divergence{};  // how the sample diverged, or empty
    double chi2 = 0;
    float margin = 0;

    bool is_valid() const { return margin >= 0; }
  };

  // Host arrays with one row per sample of a batch.
  struct Rows {
    float *fields, *predicted, *latents;
  };

  Context make_context();
  void select_samples(Index first, Index count);
  // Uploads row get_row_index(offset) of `rows` for the sample at each offset of the batch.
  void upload_rows(const Tensor& destination, const float* rows,
                   const std::function<Index(Index)>& get_row_index);
  Rows get_ensemble_rows(Index offset) const;
  Rows get_staging_rows(Index count);
  void store_sample(const Rows& source, Index row, const Outcome& outcome);
  const Sampler& get_sampler(int attempt);
  std::vector<Outcome> run_attempt(Index count, int attempt, const Rows& rows);
  std::vector<Outcome> assess_samples(Index count, const Rows& rows) const;

  const std::shared_ptr<SamplerWorkspace> workspace_;
  const ObservationModel& observation_model_;
  const Ensemble& ensemble_;
  const RedrawPolicy& policy_;
  const DrawRound& round_;
  SamplingLog& log_;
  const SamplerFactory& factory_;
  // The progress counter of redraws: it checks for cancellation, and adds no progress.
  const ProgressCounter redraw_progress_ = [this](double) { workspace_->context.advance(0); };
  const Tensor z_, start_;
  SampleOffsets batch_offsets_;
  Deferral deferral_;
  std::vector<float> staging_;
  const Sampler sampler_;
  Sampler redraw_sampler_, cold_sampler_;  // created on first use
  const Index field_size_;
};

}  // namespace ldps
