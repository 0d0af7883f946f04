#include "samplers/initial_fit.h"

#include <algorithm>
#include <mutex>

namespace ldps {
namespace {

using enum Function;

constexpr int kHistorySize = 8;
// A redraw repeats each step, with a longer history. Precise wells that lie close together need
// that.
constexpr int kRedrawRepeats = 12, kRedrawHistorySize = 32;
// Limits per row of the Jacobian. Below the first nonlinearity, times the informed fraction, a
// Laplace draw is the sample, and above the second it is discarded. The last ends the optimisation.
constexpr double kMaxLaplaceNonlinearity = 0.125;
constexpr double kMaxUntemperedNonlinearity = 1;
constexpr double kSampleTolerance = 0.003;
// The data's total signal-to-noise ratio when tempering starts.
constexpr double kInitialSignalToNoise = 25;
constexpr int kMaxTemperedSteps = 24;
// Beyond this many values in B, a VJP and a JVP cost less than products with it. They conceal the
// directions that A omits, so they serve only draws that annealing then improves.
constexpr size_t kMaxBasisSize = 1 << 24;

struct TemperingStep {
  double misfit_weight;
  NoiseLevel level;
};

double compute_initial_weight(const MapEstimate& estimate) {
  const Matrix& jacobian = estimate.jacobian;
  double signal_variance = 0;
  for (Index i = 0; i < jacobian.rows; ++i) {
    for (Index k = 0; k < jacobian.cols; ++k)
      signal_variance += double(jacobian[i][k]) * jacobian[i][k] * estimate.prior->variance[k];
  }
  return std::min(1.0, kInitialSignalToNoise * kInitialSignalToNoise / signal_variance);
}

// The mean of s² / (1 + s²) over the Jacobian's signal-to-noise ratios s.
double compute_informed_fraction(Stream& stream, const NoiseLevel& level) {
  Matrix gain(level.gain.rows, level.gain.cols);
  stream.download(gain[0], level.gain);
  double sum = 0;
  for (Index k = 0; k < gain.rows; ++k) sum += 1 - gain[k][k];
  return sum / double(gain.rows);
}

// A few precise wells confine the fit to a thin, curved manifold, along which steps must be short.
// So the misfit's weight starts low, and rises to 1 between 25% and 85% of `step_count`. The result
// has the steps whose weight is below 1.
std::vector<TemperingStep> make_tempering_schedule(Stream& stream, const MapEstimate& estimate,
                                                   int step_count) {
  const double initial_weight = compute_initial_weight(estimate);
  std::vector<TemperingStep> schedule;
  for (int i = 1; i <= step_count; ++i) {
    const double exponent = std::clamp((0.85 - double(i) / step_count) / 0.6, 0.0, 1.0);
    const double weight = std::pow(initial_weight, exponent);
    if (weight == 1) break;
    if (!schedule.empty() && weight == schedule.back().misfit_weight) {
      schedule.push_back(schedule.back());
      continue;
    }
    Matrix weighted_jacobian = estimate.jacobian;
    for (float& value : weighted_jacobian.values) value *= float(std::sqrt(weight));
    schedule.push_back({weight, make_prior_level(stream, *estimate.prior, weighted_jacobian)});
  }
  return schedule;
}

}  // namespace

struct InitialFitConstants {
  InitialFitConstants(Stream& stream, const MapEstimate& estimate, StepCount steps)
      : estimate(estimate),
        steps(steps),
        level(make_prior_level(stream, *estimate.prior, estimate.jacobian)),
        informed_fraction(compute_informed_fraction(stream, level)),
        map_point(stream.upload_constant(estimate.point)),
        map_residual(stream.upload_constant(estimate.residual)),
        map_gradient(stream.upload_constant(estimate.misfit_gradient)),
        has_large_basis(!estimate.prior->exact &&
                        estimate.row_basis.values.size() > kMaxBasisSize) {}

  // Uploaded by the first stream that needs it.
  const Tensor& get_row_basis(Stream& stream) const {
    const std::lock_guard lock(mutex);
    if (!row_basis.rows)
      row_basis = stream.upload_constant(estimate.row_basis.values, estimate.row_basis.rows);
    return row_basis;
  }

  // Computed by the first stream that needs it, since most ensembles need none.
  const std::vector<TemperingStep>& get_tempering_schedule(Stream& stream) const {
    const std::lock_guard lock(mutex);
    if (!tempering_schedule) {
      tempering_schedule =
          make_tempering_schedule(stream, estimate, std::min(steps.value, kMaxTemperedSteps));
    }
    return *tempering_schedule;
  }

  const MapEstimate& estimate;
  const StepCount steps;
  const NoiseLevel level;
  const double informed_fraction;
  const Tensor map_point, map_residual, map_gradient;
  const bool has_large_basis;
  mutable std::mutex mutex;
  mutable Tensor row_basis;
  mutable std::optional<std::vector<TemperingStep>> tempering_schedule;
};

std::shared_ptr<const InitialFitConstants> prepare_initial_fit(Stream& stream,
                                                               const MapEstimate& estimate,
                                                               StepCount steps) {
  return std::make_shared<const InitialFitConstants>(stream, estimate, steps);
}

InitialFit::InitialFit(const Context& context, const Coordinates& coordinates,
                       std::shared_ptr<const InitialFitConstants> constants)
    : b(coordinates.allocate()),
      solver(context, coordinates, constants->level,
             context.is_redraw ? kRedrawHistorySize : kHistorySize),
      context_(context),
      stream_(context.stream),
      coordinates_(coordinates),
      constants_(std::move(constants)),
      preconditioner_(stream_, context.batch, constants_->level),
      row_basis_(constants_->has_large_basis && context.forward_map.has_jvp()
                     ? Tensor()
                     : constants_->get_row_basis(stream_)),
      projection_(stream_.allocate_tensor(context.batch, constants_->level.jacobian.rows)) {}

void InitialFit::randomize(const Tensor& z, std::uint64_t seed, SampleIndices samples) {
  const NoiseLevel& level = constants_->level;
  coordinates_.from_direction(b, z);
  stream_.apply(sqrt, offset_, level.precision);
  stream_.apply(mul, b, b, offset_);
  stream_.apply(mul, solver.proximal_center, b, level.covariance);
  stream_.fill_normal(solver.data_perturbation, seed, samples, 1);
}

// The optimum of the linearised problem: x* + (C₀⁻¹ + AᵀA)⁻¹ (b − C₀⁻¹ x* + Aᵀ B ξ − g*). The
// misfit's gradient g* is exact, so the directions that A omits do not bias the mean.
void InitialFit::draw_from_laplace_approximation() {
  const NoiseLevel& level = constants_->level;
  if (row_basis_.rows) {
    stream_.gemm_nt(projection_, solver.data_perturbation, row_basis_);
    stream_.gemm_nn(offset_, projection_, level.jacobian);
  } else {
    stream_.apply(copy, initial_x_, constants_->map_point);
    context_.forward_map.reset();
    context_.forward_map.predict(coordinates_.to_latent(initial_x_));
    context_.forward_map.compute_vjp(solver.data_perturbation, latent_);
    coordinates_.from_direction(offset_, latent_);
  }
  stream_.apply(sub, offset_, offset_, constants_->map_gradient);
  stream_.apply(sub, initial_x_, solver.proximal_center, constants_->map_point);
  stream_.apply(fma, offset_, initial_x_, level.precision, offset_);
  preconditioner_.apply(level, offset_, offset_);
  stream_.apply(add, initial_x_, offset_, constants_->map_point);
  // readings_ = Bᵀ A (x − x*), for `measure_nonlinearity`.
  if (row_basis_.rows) {
    stream_.gemm_nt(projection_, offset_, level.jacobian);
    stream_.gemm_nn(readings_, projection_, row_basis_);
  } else {
    context_.forward_map.compute_jvp(coordinates_.to_direction(offset_), readings_);
  }
}

// ‖r(x) − r* − Bᵀ A (x − x*)‖² / rank, at the Laplace draw x, which the solver has evaluated.
void InitialFit::measure_nonlinearity() {
  stream_.apply(add, readings_, readings_, constants_->map_residual);
  stream_.apply(sub, readings_, readings_, solver.data_perturbation);
  stream_.apply(sub, readings_, readings_, solver.residual);
  stream_.dot(nonlinearity_, readings_, readings_);
  stream_.apply(mul, nonlinearity_, nonlinearity_, 1 / double(projection_.cols));
}

const Tensor& InitialFit::start_at_laplace_draw() {
  draw_from_laplace_approximation();
  solver.evaluate_start(initial_x_);
  measure_nonlinearity();
  return nonlinearity_;
}

// out = ½ ‖x − proximal_center‖² in the metric C₀⁻¹.
void InitialFit::compute_prior_term(const Tensor& out, const Tensor& x) {
  stream_.apply(sub, offset_, x, solver.proximal_center);
  stream_.apply(mul, weighted_offset_, offset_, constants_->level.precision);
  stream_.dot(out, offset_, weighted_offset_);
  stream_.apply(mul, out, out, 0.5);
}

// Replaces a Laplace draw that needs steps by the warm start, if that has a lower objective. Its
// prior term must be comparable too, which holds if it was drawn with the same random numbers: a
// fit that stopped between two independent samples would make the ensemble too narrow.
void InitialFit::prefer_warm_start() {
  compute_prior_term(prior_term_, initial_x_);
  stream_.apply(add, objective_, prior_term_, solver.misfit);
  stream_.apply(sub, latent_, *context_.start, coordinates_.prior.mean);
  coordinates_.from_direction(offset_, latent_);
  solver.evaluate_start(offset_);
  compute_prior_term(warm_objective_, solver.x);
  stream_.apply(mul, prior_term_, prior_term_, 2);
  stream_.apply(gt, is_warm_, prior_term_, warm_objective_);
  stream_.apply(mul, is_warm_, is_warm_, needs_steps_);
  stream_.apply(add, warm_objective_, warm_objective_, solver.misfit);
  stream_.apply(gt, objective_, objective_, warm_objective_);
  stream_.apply(mul, is_warm_, is_warm_, objective_);
  stream_.apply(where, initial_x_, is_warm_, solver.x, initial_x_);
  stream_.apply(where, needs_tempering_, is_warm_, 0, needs_tempering_);
}

void InitialFit::optimize(double progress_fraction) {
  const auto [step_count, is_fixed] = constants_->steps;
  const int repeats = context_.is_redraw ? kRedrawRepeats : 1;
  const double progress_per_step = progress_fraction * context_.batch / (step_count * repeats);
  double remaining_progress = progress_fraction * context_.batch;
  const auto report_step = [&] {
    context_.advance(std::min(progress_per_step, remaining_progress));
    remaining_progress = std::max(0.0, remaining_progress - progress_per_step);
  };

  start_at_laplace_draw();
  // A NaN exceeds both limits.
  const auto exceeds = [&](const Tensor& mask, double limit) {
    stream_.apply(gt, mask, context_.is_redraw ? 0 : limit, nonlinearity_);
    stream_.apply(sub, mask, 1, mask);
  };
  exceeds(needs_steps_, is_fixed ? 0 : kMaxLaplaceNonlinearity * constants_->informed_fraction);
  exceeds(needs_tempering_, kMaxUntemperedNonlinearity);
  if (!context_.select_rows(needs_steps_)) return context_.advance(remaining_progress);

  if (context_.start) prefer_warm_start();
  const bool has_tempering = context_.select_rows(needs_tempering_);
  if (!has_tempering) stream_.apply(where, needs_steps_, needs_tempering_, 0, needs_steps_);
  if (has_tempering || context_.start) {
    stream_.apply(where, initial_x_, needs_tempering_, constants_->map_point, initial_x_);
    solver.evaluate_start(initial_x_);
  }
  solver.differentiate_start();

  int tempered_step_count = 0;
  if (has_tempering) {
    stream_.apply(copy, solver.is_active, needs_tempering_);
    for (const TemperingStep& step : constants_->get_tempering_schedule(stream_)) {
      solver.set_misfit_weight(step.misfit_weight);
      for (int i = 0; i < repeats; ++i, ++tempered_step_count) {
        solver.iterate(step.level);
        report_step();
      }
    }
    solver.set_misfit_weight(1);
    solver.restore_warm_start();
  }

  stream_.apply(copy, solver.is_active, needs_steps_);
  const double tolerance = is_fixed ? 0 : kSampleTolerance * double(projection_.cols);
  for (int i = 0; i < step_count * repeats; ++i) {
    if (i == step_count * repeats - tempered_step_count)
      stream_.apply(where, solver.is_active, needs_tempering_, 0, solver.is_active);
    if (!solver.iterate_unless_converged(constants_->level, tolerance)) break;
    report_step();
  }
  context_.advance(remaining_progress);
}

SamplerFactory make_gaussian_sampler(Backend& backend, const MapEstimate& estimate,
                                     StepCount steps) {
  const auto constants = prepare_initial_fit(*backend.open_stream({1, 1}), estimate, steps);
  return [constants](const Context& context) -> Sampler {
    const auto coordinates =
        std::make_shared<Coordinates>(context.stream, *constants->estimate.prior, context.batch);
    return [&stream = context.stream, coordinates,
            fit = std::make_shared<InitialFit>(context, *coordinates, constants)](
               const Tensor& z, std::uint64_t seed, SampleIndices samples) {
      fit->randomize(z, seed, samples);
      fit->optimize(1);
      stream.apply(copy, z, coordinates->to_latent(fit->solver.x));
      return fit->solver.is_evaluated_at_x() ? LastEvaluation::result : LastEvaluation::elsewhere;
    };
  };
}

}  // namespace ldps
