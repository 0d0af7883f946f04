#include "samplers/rto.h"

#include <algorithm>

#include "core/random.h"
#include "samplers/annealing.h"
#include "samplers/refit.h"

namespace ldps {
namespace {

using enum Function;

// The short pass takes 1 / kShortPassDivisor of the full pass's steps, and at least kMinShortSteps.
constexpr int kMinShortSteps = 48, kShortPassDivisor = 6;
constexpr int kContinuationDivisor = 3;  // of the short pass's steps
constexpr int kMaxContinuations = 2;
constexpr int kMaxInitialFitSteps = 24;  // of the full pass
// Fewer steps need more relaxation per step, but the drift diverges as relaxation approaches 1.
constexpr double kMaxScaledRelaxation = 0.6;
// A Laplace draw whose nonlinearity exceeds this needs the initial fit and the full pass.
constexpr double kMaxShortPassNonlinearity = 8;
// A sample fits if its χ² is below kChi2Slack times the mean plus this many standard deviations.
constexpr double kChi2Deviations = 3.5, kChi2Slack = 1.15;
// A warm start is used if its χ² is below this multiple of that limit, and if the data keep
// kMinInformationFraction at the continuation's noise level. Weaker data could not move it.
constexpr double kMaxStartChi2Factor = 2, kMinInformationFraction = 0.5;
// With a flow solver, a result whose χ² is this many standard deviations above the mean is fitted
// further, to this tolerance per informed direction.
constexpr double kRefitDeviations = 1, kRefitTolerance = 0.003;
constexpr int kMaxRefitSteps = 30;
// The fraction of the remaining progress that a pass reports, since another may follow.
constexpr double kProgressPerPass = 0.9;

int count_short_steps(StepCount steps) {
  if (steps.is_fixed) return steps.value;
  return std::min(steps.value, std::max(kMinShortSteps, steps.value / kShortPassDivisor));
}

int count_continuation_steps(StepCount steps) {
  if (steps.is_fixed) return steps.value;
  return (count_short_steps(steps) + kContinuationDivisor - 1) / kContinuationDivisor;
}

// `relaxation` is the model's, for the model's step count.
double scale_relaxation(const Plan& plan, double relaxation, int step_count) {
  const double scaled = relaxation * std::sqrt(double(plan.manifest->steps) / step_count);
  return std::max(relaxation, std::min(scaled, kMaxScaledRelaxation));
}

// No sample can fit better than the MAP estimate, so a poor one raises the limit.
double compute_chi2_quantile(const MapEstimate& estimate, double deviations) {
  const double mean = std::max(double(estimate.residual.size()), sum_squares(estimate.residual));
  return mean + deviations * std::sqrt(2 * mean);
}

// The constants that all samples share.
struct RtoConstants {
  RtoConstants(Stream& stream, const Plan& plan, const MapEstimate& estimate, StepCount steps,
               double relaxation)
      : prior(estimate.prior),
        steps(steps),
        initial_step_count(std::min(steps.value / 2, kMaxInitialFitSteps)),
        initial_fit(prepare_initial_fit(stream, estimate, {initial_step_count, /*is_fixed=*/true})),
        chi2_limit(kChi2Slack * compute_chi2_quantile(estimate, kChi2Deviations)),
        refit_limit(compute_chi2_quantile(estimate, kRefitDeviations)),
        short_relaxation(scale_relaxation(plan, relaxation, count_short_steps(steps))),
        short_pass(plan, estimate, ScheduleKind::annealing, count_short_steps(steps),
                   short_relaxation),
        continuation(plan, estimate, ScheduleKind::continuation, count_continuation_steps(steps),
                     short_relaxation),
        full_pass(plan, estimate, ScheduleKind::annealing, steps.value - initial_step_count,
                  relaxation) {
    if (plan.has_flow() && !steps.is_fixed)
      refit_level = make_refit_level(stream, *prior, estimate.jacobian, /*is_gaussian=*/false);
  }

  const std::shared_ptr<const GaussianFit> prior;
  const StepCount steps;
  const int initial_step_count;
  const std::shared_ptr<const InitialFitConstants> initial_fit;
  const double chi2_limit, refit_limit, short_relaxation;
  const LazySchedule short_pass, continuation, full_pass;
  std::optional<NoiseLevel> refit_level;
};

// The initial fit runs on every row, selected or not, and warm starts do not pass through it.
Context make_initial_fit_context(Context context) {
  context.start = nullptr;
  context.deferral = nullptr;
  return context;
}

// The state of one stream. A batch runs each pass that any of its rows selects, and the other rows
// discard the result.
class RtoSampler {
 public:
  RtoSampler(const Context& context, std::shared_ptr<const RtoConstants> constants)
      : context_(context),
        stream_(context.stream),
        constants_(std::move(constants)),
        coordinates_(context.stream, *constants_->prior, context.batch),
        initial_fit_(make_initial_fit_context(context), coordinates_, constants_->initial_fit),
        annealer_(context, coordinates_, solver_, initial_fit_.b) {}

  LastEvaluation draw(const Tensor& z, std::uint64_t seed, SampleIndices samples) {
    remaining_progress_ = 1;
    stream_.apply(copy, has_result_, 0);
    stream_.apply(copy, is_pending_, 1);
    if (!context_.is_redraw) {
      if (context_.start) run_warm_start(z, seed, samples);
      run_short_pass(z, {seed, samples});
      for (int i = 1; i <= kMaxContinuations; ++i)
        run_continuation({seed + i * kContinuationSeedStep, samples, get_signs()});
    }
    run_full_pass(z, {seed, samples});
    if (constants_->refit_level) run_refit({seed, samples});
    stream_.apply(copy, z, result_);
    context_.advance(remaining_progress_ * context_.batch);
    return LastEvaluation::elsewhere;
  }

 private:
  static constexpr std::uint64_t kContinuationSeedStep = 0xD1B54A32D192ED03u;  // an arbitrary key

  // Continues the rows of `context_.start` that nearly fit the data. Each continues once, since
  // samples that shared a start would share its large shapes.
  void run_warm_start(const Tensor& z, std::uint64_t seed, SampleIndices samples) {
    upload_signs(samples);
    if (samples[0] >= std::uint64_t(context_.start_count)) return;
    const AnnealingSchedule& schedule = constants_->continuation.get(stream_);
    if (!(schedule.information_fraction >= kMinInformationFraction)) return;
    const NoiseSource source{seed, samples, get_signs()};
    stream_.apply(copy, latent_, z);
    evaluate_latent(*context_.start, source);
    test_chi2(is_selected_, kMaxStartChi2Factor * constants_->chi2_limit);
    std::vector<float> has_start_row(context_.batch);
    for (Index row = 0; row < context_.batch; ++row)
      has_start_row[row] = samples[row] < std::uint64_t(context_.start_count);
    stream_.upload(is_below_limit_, has_start_row.data());
    stream_.apply(mul, is_selected_, is_selected_, is_below_limit_);
    if (!context_.select_rows(is_selected_)) return;
    solver_.differentiate_start();
    anneal(schedule, ScheduleKind::continuation, source);
  }

  // Anneals the Laplace draw of each row that has no result, if the draw nearly fits the data.
  void run_short_pass(const Tensor& z, const NoiseSource& source) {
    stream_.apply(sub, is_selected_, 1, has_result_);
    if (!context_.select_rows(is_selected_)) return;
    initial_fit_.randomize(z, source.seed, source.samples);
    stream_.apply(gt, is_below_limit_, kMaxShortPassNonlinearity,
                  initial_fit_.start_at_laplace_draw());
    stream_.apply(mul, is_selected_, is_selected_, is_below_limit_);
    if (!context_.select_rows(is_selected_)) return;
    solver_.differentiate_start();
    anneal(constants_->short_pass.get(stream_), ScheduleKind::annealing, source);
  }

  // Continues each result that does not fit the data.
  void run_continuation(const NoiseSource& source) {
    stream_.apply(mul, is_selected_, has_result_, is_pending_);
    if (!context_.select_rows(is_selected_)) return;
    stream_.fill_normal(latent_, source.seed, source.samples, 0);
    evaluate_latent(result_, source);
    solver_.differentiate_start();
    anneal(constants_->continuation.get(stream_), ScheduleKind::continuation, source);
  }

  void run_full_pass(const Tensor& z, const NoiseSource& source) {
    stream_.apply(copy, is_selected_, is_pending_);
    if (!context_.select_rows(is_selected_)) return;
    initial_fit_.randomize(z, source.seed, source.samples);
    initial_fit_.optimize(
        reserve_progress(double(constants_->initial_step_count) / constants_->steps.value));
    // A solver runs in batches, whose other rows may have displaced some of this row's history.
    if (context_.forward_map.has_solver()) solver_.start(solver_.x);
    anneal(constants_->full_pass.get(stream_), ScheduleKind::annealing, source);
  }

  // Annealing ends on the denoiser's fields, whose slight errors an exact solver reveals. So each
  // result with a high χ² takes the smallest move that fits its perturbed data.
  void run_refit(const NoiseSource& source) {
    const NoiseLevel& level = *constants_->refit_level;
    evaluate_latent(result_, source);
    test_chi2(is_below_limit_, constants_->refit_limit);
    stream_.apply(sub, is_selected_, 1, is_below_limit_);
    stream_.apply(copy, solver_.is_active, is_selected_);
    stream_.apply(copy, solver_.proximal_center, solver_.x);
    solver_.differentiate_start();
    const double tolerance = kRefitTolerance * double(level.gain.rows);
    for (int i = 0; i < kMaxRefitSteps && solver_.iterate_unless_converged(level, tolerance); ++i)
      context_.advance(0);
    stream_.apply(where, result_, is_selected_, coordinates_.to_latent(solver_.x), result_);
  }

  // Draws ξ, and b from the standard normal `latent_`. Then evaluates the misfit at `start`.
  void evaluate_latent(const Tensor& start, const NoiseSource& source) {
    source.apply_signs(stream_, latent_);
    initial_fit_.randomize(latent_, source.seed, source.samples);
    source.apply_signs(stream_, solver_.data_perturbation);
    stream_.apply(sub, latent_, start, coordinates_.prior.mean);
    coordinates_.from_direction(start_x_, latent_);
    solver_.evaluate_start(start_x_);
  }

  // Anneals the selected rows, and stores their results.
  void anneal(const AnnealingSchedule& schedule, ScheduleKind kind, const NoiseSource& source) {
    stream_.apply(copy, solver_.is_active, is_selected_);
    annealer_.run(schedule, kind, source, reserve_progress(kProgressPerPass));
    stream_.apply(where, result_, is_selected_, coordinates_.to_latent(solver_.x), result_);
    stream_.apply(max, has_result_, has_result_, is_selected_);
    if (constants_->steps.is_fixed) {
      stream_.apply(copy, is_below_limit_, 1);
    } else {
      test_chi2(is_below_limit_, constants_->chi2_limit);
    }
    stream_.apply(mul, is_below_limit_, is_below_limit_, is_selected_);
    stream_.apply(where, is_pending_, is_below_limit_, 0, is_pending_);
  }

  // Sets `mask` to 1 where the χ² of solver.x is below `limit`. A NaN gives 0.
  void test_chi2(const Tensor& mask, double limit) {
    stream_.apply(add, residual_, solver_.residual, solver_.data_perturbation);
    stream_.dot(mask, residual_, residual_);
    stream_.apply(gt, mask, limit, mask);
  }

  // A continuation needs random numbers that are independent of its start, which the same seed may
  // have produced. So each is multiplied by a sign that depends on the start's checksum.
  void upload_signs(SampleIndices samples) {
    Matrix start(context_.batch, context_.start->cols), signs(signs_.rows, signs_.cols);
    stream_.download(start[0], *context_.start);
    for (Index row = 0; row < signs.rows; ++row) {
      const std::uint64_t checksum = compute_checksum(
          {reinterpret_cast<const char*>(start[row]), size_t(start.cols) * sizeof(float)});
      float normal[4];
      for (Index column = 0; column < signs.cols; ++column) {
        if (column % 4 == 0) normal4(checksum, samples[row], 0, std::uint32_t(column / 4), normal);
        signs[row][column] = std::copysign(1.0f, normal[column % 4]);
      }
    }
    stream_.upload(signs_, signs[0]);
  }

  const Tensor* get_signs() const { return context_.start ? &signs_ : nullptr; }

  // Returns `fraction` of the remaining progress, which the caller must report.
  double reserve_progress(double fraction) {
    const double reserved = fraction * remaining_progress_;
    remaining_progress_ -= reserved;
    return reserved;
  }

  const Context context_;
  Stream& stream_;
  const std::shared_ptr<const RtoConstants> constants_;
  const Coordinates coordinates_;
  InitialFit initial_fit_;
  LbfgsSolver& solver_ = initial_fit_.solver;
  Annealer annealer_;
  double remaining_progress_ = 1;

  const Tensor result_ = context_.allocate_latent();
  const Tensor latent_ = context_.allocate_latent();
  const Tensor start_x_ = coordinates_.allocate();
  const Tensor residual_ = stream_.allocate_tensor(context_.batch, solver_.residual.cols);
  const Tensor signs_ = context_.start ? stream_.allocate_tensor(
                                             context_.batch, std::max(latent_.cols, residual_.cols))
                                       : Tensor();
  // 1 or 0 for each sample.
  const Tensor has_result_ = context_.allocate_scalar();
  const Tensor is_pending_ = context_.allocate_scalar();   // it has no result that fits the data
  const Tensor is_selected_ = context_.allocate_scalar();  // for the current pass
  const Tensor is_below_limit_ = context_.allocate_scalar();
};

}  // namespace

SamplerFactory make_rto_sampler(Backend& backend, const Plan& plan, const MapEstimate& estimate,
                                StepCount steps, double relaxation) {
  // Annealing is unnecessary for a Gaussian, and a mixture's denoiser would move samples towards
  // other families.
  if (estimate.prior->exact) return make_gaussian_sampler(backend, estimate, steps);
  const auto constants = std::make_shared<const RtoConstants>(*backend.open_stream({1, 1}), plan,
                                                              estimate, steps, relaxation);
  return [constants](const Context& context) -> Sampler {
    return std::bind_front(&RtoSampler::draw, std::make_shared<RtoSampler>(context, constants));
  };
}

}  // namespace ldps
