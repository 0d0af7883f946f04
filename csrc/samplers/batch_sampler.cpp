#include "samplers/batch_sampler.h"

#include <algorithm>

#include "core/text.h"

namespace ldps {
namespace {

// In a smaller batch, a pass on a GPU costs little more than it would for a few rows.
constexpr Index kMinDeferringCount = 64;
constexpr Index kAttemptsPerRound = 64;  // the attempt numbers that a round reserves

}  // namespace

std::uint64_t derive_seed(std::uint64_t seed, std::uint64_t attempt) {
  return seed ^ (attempt * 0x9E3779B97F4A7C15u);
}

bool is_finite(const float* values, Index count) {
  int has_non_finite = 0;  // no early exit, so that the loop is vectorised
  for (Index i = 0; i < count; ++i) has_non_finite |= !std::isfinite(values[i]);
  return !has_non_finite;
}

BatchSampler::BatchSampler(std::shared_ptr<SamplerWorkspace> workspace,
                           const SamplerFactory& factory, const ObservationModel& observation_model,
                           const Ensemble& ensemble, const RedrawPolicy& policy,
                           const DrawRound& round, SamplingLog& log)
    : workspace_(std::move(workspace)),
      observation_model_(observation_model),
      ensemble_(ensemble),
      policy_(policy),
      round_(round),
      log_(log),
      factory_(factory),
      z_(workspace_->context.allocate_latent()),
      start_(ensemble.start.empty() ? Tensor() : workspace_->context.allocate_latent()),
      batch_offsets_{std::vector<Index>(z_.rows), workspace_->context.allocate_scalar()},
      sampler_(factory(make_context())),
      field_size_(ensemble.decode ? workspace_->forward_map.field().cols : z_.cols) {}

Context BatchSampler::make_context() {
  Context context = workspace_->context;
  context.deferral = &deferral_;
  if (start_.rows) {
    context.start = &start_;
    context.start_count = Index(ensemble_.start.size()) / start_.cols;
  }
  return context;
}

// The rows after `count` repeat the last sample.
void BatchSampler::select_samples(Index first, Index count) {
  for (Index row = 0; row < z_.rows; ++row) {
    const Index index = first + std::min(row, count - 1);
    batch_offsets_.host[row] = round_.offsets.empty() ? index : round_.offsets[index];
  }
  const std::vector<float> values(batch_offsets_.host.begin(), batch_offsets_.host.end());
  workspace_->context.stream.upload(batch_offsets_.device, values.data());
  deferral_.start(count, count >= kMinDeferringCount || workspace_->forward_map.has_solver());
  if (!start_.rows) return;
  upload_rows(start_, ensemble_.start.data(), [&](Index offset) {
    return Index((ensemble_.first + offset) % (ensemble_.start.size() / start_.cols));
  });
}

void BatchSampler::upload_rows(const Tensor& destination, const float* rows,
                               const std::function<Index(Index)>& get_row_index) {
  std::vector<float> values(destination.rows * destination.cols);
  for (Index row = 0; row < destination.rows; ++row) {
    std::copy_n(rows + get_row_index(batch_offsets_.host[row]) * destination.cols, destination.cols,
                &values[row * destination.cols]);
  }
  workspace_->context.stream.upload(destination, values.data());
}

BatchSampler::Rows BatchSampler::get_ensemble_rows(Index offset) const {
  return {ensemble_.fields + offset * field_size_,
          ensemble_.predicted + offset * observation_model_.rows(),
          ensemble_.latents ? ensemble_.latents + offset * z_.cols : nullptr};
}

BatchSampler::Rows BatchSampler::get_staging_rows(Index count) {
  staging_.resize(count * (field_size_ + observation_model_.rows() + z_.cols));
  float* const predicted = staging_.data() + count * field_size_;
  return {staging_.data(), predicted, predicted + count * observation_model_.rows()};
}

// An invalid sample replaces only one with a lower margin. `source` may be the ensemble itself.
void BatchSampler::store_sample(const Rows& source, Index row, const Outcome& outcome) {
  if (deferral_.is_deferred(row)) return;
  const Index offset = batch_offsets_.host[row];
  if (!log_.margins.empty()) {
    if (!outcome.is_valid() && outcome.margin < log_.margins[offset]) return;
    log_.margins[offset] = outcome.divergence.empty() ? outcome.margin : -INFINITY;
  }
  const Rows destination = get_ensemble_rows(offset);
  if (destination.fields == source.fields + row * field_size_) return;
  const Index row_count = observation_model_.rows();
  std::copy_n(source.fields + row * field_size_, field_size_, destination.fields);
  std::copy_n(source.predicted + row * row_count, row_count, destination.predicted);
  if (destination.latents)
    std::copy_n(source.latents + row * z_.cols, z_.cols, destination.latents);
}

const Sampler& BatchSampler::get_sampler(int attempt) {
  if (attempt == 0 && (round_.index == 0 || !start_.rows)) return sampler_;
  Sampler& sampler = attempt ? redraw_sampler_ : cold_sampler_;
  if (!sampler) {
    Context context = workspace_->context.with_progress(redraw_progress_);
    context.is_redraw = attempt > 0;
    sampler = factory_(context);
  }
  return sampler;
}

std::vector<BatchSampler::Outcome> BatchSampler::run_attempt(Index count, int attempt,
                                                             const Rows& rows) {
  const auto [fields, predicted, latents] = rows;
  const Context& context = workspace_->context;
  Stream& stream = context.stream;
  ForwardMap& forward_map = context.forward_map;
  const Sampler& sampler = get_sampler(attempt);
  const std::uint64_t seed =
      derive_seed(ensemble_.seed, round_.index * kAttemptsPerRound + attempt);
  const SampleIndices samples(ensemble_.first, &batch_offsets_);
  stream.fill_normal(z_, seed, samples, 0);
  if (ensemble_.initial_noise && round_.index == 0)
    upload_rows(z_, ensemble_.initial_noise, std::identity());
  workspace_->monitor.start();
  forward_map.reset();
  const LastEvaluation last_evaluation = sampler(z_, seed, samples);
  if (ensemble_.decode) {
    // After a reset, a solver's result depends on θ alone.
    forward_map.reset();
    if (last_evaluation != LastEvaluation::result || forward_map.has_solver())
      forward_map.predict(z_);
    stream.download(predicted, forward_map.get_prediction().slice(0, count));
  }
  if (latents) stream.download(latents, z_.slice(0, count));
  stream.download(fields, (ensemble_.decode ? forward_map.field() : z_).slice(0, count));
  return assess_samples(count, rows);
}

std::vector<BatchSampler::Outcome> BatchSampler::assess_samples(Index count,
                                                                const Rows& rows) const {
  const auto [fields, predicted, latents] = rows;
  std::vector<float> margins(count);
  if (ensemble_.decode && workspace_->forward_map.has_margin()) {
    workspace_->context.stream.download(margins.data(),
                                        workspace_->forward_map.compute_margin().slice(0, count));
  }
  const std::vector<float> completed_steps = workspace_->monitor.download_completed_steps(count);
  const int step_count = workspace_->monitor.get_step_count();
  const Index row_count = observation_model_.rows();
  std::vector<Outcome> outcomes(count);
  for (Index i = 0; i < count; ++i) {
    auto& [divergence, chi2, margin] = outcomes[i];
    const char* prefix = "became NaN or infinite ";
    if (const int steps = int(completed_steps[i]); steps < step_count) {
      divergence =
          prefix + ("at step " + std::to_string(steps + 1)) + " of " + std::to_string(step_count);
    } else if (!is_finite(fields + i * field_size_, field_size_)) {
      divergence = prefix + std::string("in the decoder, after the last step");
    } else if (margins[i] == -INFINITY) {
      margin = -INFINITY;
      chi2 = INFINITY;
    } else if (!is_finite(predicted + i * row_count, row_count)) {
      divergence = prefix + std::string("in the prediction, after the last step");
    } else if (chi2 = policy_.compute_chi2(predicted + i * row_count); margins[i] < 0) {
      margin = margins[i];
    } else if (chi2 > policy_.divergence_limit) {
      divergence = "diverged to χ²/N = " + format_number(chi2 / double(row_count), 3);
    }
  }
  return outcomes;
}

void BatchSampler::draw_batch(Index first, Index count) {
  const double initial_gradient_count = workspace_->forward_map.get_gradient_count();
  select_samples(first, count);
  const Rows first_rows =
      round_.offsets.empty() ? get_ensemble_rows(first) : get_staging_rows(count);
  std::vector<Outcome> stored_outcomes = run_attempt(count, 0, first_rows);
  for (Index i = 0; i < count; ++i) store_sample(first_rows, i, stored_outcomes[i]);

  const auto has_diverged = [](const Outcome& outcome) { return !outcome.divergence.empty(); };
  const auto is_poor_fit = [&](const Outcome& outcome) {
    return outcome.is_valid() && outcome.chi2 > policy_.fit_limit;
  };
  const auto select_redraws = [&] {
    std::vector<float> mask;
    for (const Outcome& outcome : stored_outcomes) {
      mask.push_back(has_diverged(outcome) ||
                     (is_poor_fit(outcome) && log_.poor_fit_count <= policy_.max_poor_fit_count));
    }
    return deferral_.select_rows(mask);
  };

  std::vector<std::optional<Redraw>> redraws(count);
  for (int attempt = 1; attempt < policy_.max_attempts && select_redraws(); ++attempt) {
    const Rows rows = get_staging_rows(count);
    const auto outcomes = run_attempt(count, attempt, rows);
    for (Index i = 0; i < count; ++i) {
      const bool is_replacement =
          has_diverged(stored_outcomes[i]) ||
          (is_poor_fit(stored_outcomes[i]) && outcomes[i].chi2 <= policy_.replacement_limit);
      if (!is_replacement || has_diverged(outcomes[i])) continue;
      store_sample(rows, i, outcomes[i]);
      if (!redraws[i])
        redraws[i] = {ensemble_.first + batch_offsets_.host[i], has_diverged(stored_outcomes[i])};
      stored_outcomes[i] = outcomes[i];
    }
  }

  const std::lock_guard lock(log_.mutex);
  log_.gradient_count +=
      double(count) * (workspace_->forward_map.get_gradient_count() - initial_gradient_count);
  for (Index i = 0; i < count; ++i) {
    if (deferral_.is_deferred(i)) {
      log_.deferred_offsets.push_back(batch_offsets_.host[i]);
      continue;
    }
    if (!stored_outcomes[i].is_valid()) {
      log_.invalid_offsets.push_back(batch_offsets_.host[i]);
      log_.failed_count += stored_outcomes[i].margin == -INFINITY;
      continue;
    }
    if (has_diverged(stored_outcomes[i])) {
      const std::string attempts_suffix =
          policy_.max_attempts > 1
              ? ", and diverged in all " + std::to_string(policy_.max_attempts) + " attempts"
              : "";
      throw Error(Cause::sampling, "sample " +
                                       std::to_string(ensemble_.first + batch_offsets_.host[i]) +
                                       " " + stored_outcomes[i].divergence + attempts_suffix);
    }
    log_.poor_fit_count += is_poor_fit(stored_outcomes[i]);
    if (redraws[i]) log_.redraws.push_back(*redraws[i]);
  }
}

}  // namespace ldps
