#include "samplers/refit.h"

#include <mutex>

#include "samplers/lbfgs_solver.h"

namespace ldps {
namespace {

using enum Function;

constexpr double kMaxDiscardedSignal = 0.3;
constexpr Index kMaxRank = 1024;
constexpr int kHistorySize = 16, kMaxIterations = 100;
// Of the squared distance to the optimum, in posterior standard deviations, per informed direction.
constexpr double kTolerance = 0.003;
// Under a learned prior, a sample is known to within this noise level ρ, as a fraction of the
// latent's rms standard deviation. That fixes its large shapes, and lets their edges move.
constexpr double kRelativeNoiseLevel = 0.45;

MapEstimate linearize_at_estimate(Backend& backend, const Plan& plan, const ObservationModel& model,
                                  const MapEstimate& estimate,
                                  const ProgressCallback& check_cancellation) {
  Linearizer linearizer(backend, plan, *estimate.prior, check_cancellation);
  auto linearization = linearizer.linearize(model, estimate.point, kMaxDiscardedSignal, kMaxRank);
  require(linearization.has_value(), Cause::sampling,
          "the gradient at the best fit is NaN or infinite with the measurement noise alone");
  MapEstimate result;
  static_cast<Linearization&>(result) = std::move(*linearization);
  result.prior = estimate.prior;
  result.gradients = linearizer.gradient_count;
  return result;
}

}  // namespace

NoiseLevel make_refit_level(Stream& stream, const GaussianFit& prior, const Matrix& jacobian,
                            bool is_gaussian) {
  const double mean_variance = prior.total_variance / double(prior.latent);
  const double tau = is_gaussian ? 0 : 1 / (std::pow(kRelativeNoiseLevel, 2) * mean_variance);
  return NoiseLevelFactory(stream, prior, jacobian).make_level(stream, tau);
}

// The state of one stream, and the samples of its current batch.
struct Refitter::Worker {
  Worker(Stream& stream, const Plan& plan, int batch, const ObservationModel& model,
         const GaussianFit& prior, const NoiseLevel& level, const ProgressCounter& advance)
      : stream(stream),
        workspace(stream, plan, batch, model, advance),
        coordinates(stream, prior, batch),
        solver(workspace.context, coordinates, level, kHistorySize),
        offsets{std::vector<Index>(batch), workspace.context.allocate_scalar()} {}

  // The rows after those of `selected` repeat the last sample.
  void select_samples(std::span<const Index> selected) {
    count = Index(selected.size());
    for (Index row = 0; row < x.rows; ++row) offsets.host[row] = selected[std::min(row, count - 1)];
    stream.upload(offsets.device,
                  std::vector<float>(offsets.host.begin(), offsets.host.end()).data());
  }

  void upload_rows(const Tensor& destination, const float* rows) const {
    Matrix values(destination.rows, destination.cols);
    for (Index row = 0; row < values.rows; ++row)
      std::copy_n(rows + offsets.host[row] * values.cols, values.cols, values[row]);
    stream.upload(destination, values[0]);
  }

  void download_rows(float* rows, const Tensor& source) const {
    Matrix values(count, source.cols);
    stream.download(values[0], source.slice(0, count));
    for (Index row = 0; row < count; ++row)
      std::copy_n(values[row], values.cols, rows + offsets.host[row] * values.cols);
  }

  // Sets x to the coordinates of the samples' `latents`.
  void upload_latents(const float* latents) const {
    upload_rows(latent, latents);
    stream.apply(sub, latent, latent, coordinates.prior.mean);
    coordinates.from_direction(x, latent);
  }

  Stream& stream;
  SamplerWorkspace workspace;
  const Coordinates coordinates;
  LbfgsSolver solver;
  SampleOffsets offsets;
  Index count = 0;
  const Tensor x = coordinates.allocate(), offset = coordinates.allocate();
  const Tensor latent = workspace.context.allocate_latent();
  const Tensor readings = stream.allocate_tensor(x.rows, solver.residual.cols);
  // Allocated on first use.
  Tensor row_basis, projection, gained_projection;
};

Refitter::Refitter(Backend& backend, const Plan& plan, const ObservationModel& original_model,
                   const MapEstimate& estimate, const ObservationModel& target_model,
                   bool is_gaussian, std::uint64_t first_sample,
                   ProgressCallback check_cancellation)
    : backend_(backend),
      plan_(plan),
      original_model_(original_model),
      target_model_(target_model),
      estimate_(estimate),
      is_gaussian_(is_gaussian),
      first_sample_(first_sample),
      check_cancellation_(std::move(check_cancellation)),
      target_estimate_(
          linearize_at_estimate(backend, plan, target_model, estimate, check_cancellation_)),
      original_level_(
          make_prior_level(*backend.open_stream({1, 1}), *estimate.prior, estimate.jacobian)),
      target_level_(make_refit_level(*backend.open_stream({1, 1}), *estimate.prior,
                                     target_estimate_.jacobian, is_gaussian)) {
  gradient_count_ = target_estimate_.gradients;
}

void Refitter::run_workers(const ObservationModel& model, std::span<const Index> offsets,
                           const std::function<void(Worker&)>& process) {
  std::mutex mutex;
  run_batches(backend_, Index(offsets.size()), check_cancellation_,
              [&](Stream& stream, int batch, const ProgressCounter& advance) {
                return [&, worker = std::make_shared<Worker>(stream, plan_, batch, model,
                                                             *estimate_.prior, target_level_,
                                                             advance)](Index first, Index count) {
                  const ForwardMap& forward_map = worker->workspace.forward_map;
                  const double initial_count = forward_map.get_gradient_count();
                  worker->select_samples(offsets.subspan(first, count));
                  worker->workspace.monitor.start();
                  process(*worker);
                  const std::lock_guard lock(mutex);
                  gradient_count_ +=
                      double(count) * (forward_map.get_gradient_count() - initial_count);
                };
              });
}

// For independent draws c₀ and ξ₀, Matheron's rule conditions ξ on the sample x:
//
//   ξ = ξ₀ + Bᵀ (B (r − ξ₀) − m),   m = (I + A C₀ Aᵀ)⁻¹ (B (r − ξ₀) − A (x − c₀)),
//
// where r is the residual at x. Then c = x + C₀ Jᵀ Bᵀ m makes the objective's gradient vanish at x.
void Refitter::recover_perturbations(RefitState& state, std::span<const Index> offsets,
                                     std::uint64_t seed) {
  const NoiseLevel& level = original_level_;
  run_workers(original_model_, offsets, [&](Worker& worker) {
    Stream& stream = worker.stream;
    LbfgsSolver& solver = worker.solver;
    const Tensor &projection = worker.projection, &gained = worker.gained_projection;
    if (!projection.rows) {
      worker.row_basis =
          stream.upload_constant(estimate_.row_basis.values, estimate_.row_basis.rows);
      worker.projection = stream.allocate_tensor(worker.x.rows, level.gain.rows);
      worker.gained_projection = stream.allocate_tensor(worker.x.rows, level.gain.rows);
    }
    const SampleIndices samples(first_sample_, &worker.offsets);
    worker.upload_latents(state.latents);
    stream.fill_normal(solver.data_perturbation, seed, samples, 1);
    solver.evaluate_start(worker.x);
    stream.gemm_nt(projection, solver.residual, worker.row_basis);
    worker.coordinates.fill_normal(worker.offset, seed, samples, 0);
    stream.apply(sqrt, solver.proximal_center, level.covariance);
    stream.apply(fma, worker.offset, worker.offset, solver.proximal_center, worker.x);  // x − c₀
    stream.gemm_nt(gained, worker.offset, level.jacobian);
    stream.gemm_nn(worker.readings, projection, worker.row_basis);
    stream.apply(sub, projection, projection, gained);
    stream.gemm_nt(gained, projection, level.gain);  // m

    stream.gemm_nn(solver.residual, gained, worker.row_basis);
    stream.apply(sub, worker.readings, worker.readings, solver.residual);
    stream.apply(add, worker.readings, worker.readings, solver.data_perturbation);
    worker.download_rows(state.perturbations[0], worker.readings);
    if (!is_gaussian_) return;
    solver.differentiate_start();
    stream.apply(fma, worker.offset, solver.misfit_gradient, level.covariance, worker.x);
    worker.download_rows(state.centers[0], worker.offset);
  });
}

void Refitter::refit(RefitState& state, const Matrix& shifts, std::span<const Index> offsets) {
  run_workers(target_model_, offsets, [&](Worker& worker) {
    Stream& stream = worker.stream;
    LbfgsSolver& solver = worker.solver;
    worker.upload_latents(state.latents);
    worker.upload_rows(solver.data_perturbation, state.perturbations[0]);
    worker.upload_rows(worker.readings, shifts[0]);
    stream.apply(sub, solver.data_perturbation, solver.data_perturbation, worker.readings);
    solver.start(worker.x);
    if (is_gaussian_) {
      worker.upload_rows(solver.proximal_center, state.centers[0]);
    } else {
      stream.apply(copy, solver.proximal_center, worker.x);
    }
    const double tolerance = kTolerance * double(target_level_.gain.rows);
    for (int i = 0; i < kMaxIterations; ++i) {
      if (!solver.iterate_unless_converged(target_level_, tolerance)) break;
      worker.workspace.context.advance(0);
    }

    ForwardMap& forward_map = worker.workspace.forward_map;
    const Tensor& latent = worker.coordinates.to_latent(solver.x);
    forward_map.reset();
    worker.download_rows(state.predicted, forward_map.predict(latent));
    worker.download_rows(state.fields, forward_map.field());
    worker.download_rows(state.latents, latent);
  });
}

}  // namespace ldps
