#include "samplers/map_estimate.h"

#include <algorithm>

#include "samplers/initial_fit.h"

namespace ldps {
namespace {

struct RoundSettings {
  double max_discarded_signal;  // the squared signal-to-noise ratio that the Jacobian may omit
  Index max_rank, max_iterations;
  double tolerance;  // of the squared distance to the optimum, in posterior standard deviations
};

// A coarse round's Jacobian only preconditions the search.
constexpr RoundSettings kCoarseRound{5, 256, 15, 10}, kFineRound{0.3, 1024, 10, 1},
    kAnnealedRound{0.3, 1024, 40, 0.1};
constexpr int kMaxRounds = 12;
// While χ² exceeds the row count by more than this per row, counting at most kMaxCountedRows,
// rounds are coarse and the excess is scaled down to that. The first Gauss–Newton steps then fit
// only the strong signals, for which the linearisation holds.
constexpr double kMaxExcessChi2 = 4, kMaxCountedRows = 256;
// A round that keeps more than this fraction of the excess has stalled, and ends the tempering.
constexpr double kStalledFraction = 0.7;
// An improvement below the first of these, per informed direction, leaves the Jacobian valid. Up to
// the second, a round that converged is tested with kProbeCount Laplace draws.
constexpr double kMaxImprovement = 0.5, kMaxConvergedImprovement = 4;
constexpr int kProbeCount = 2, kMinProbedStartCount = 8;
constexpr double kMaxProbeNonlinearity = 0.04;
// The annealed search starts from this total χ², and multiplies the residuals' weight by
// kMinGrowth per round, or by more if it would not reach 1 in kMaxAnnealingRounds.
constexpr double kInitialAnnealedChi2 = 10, kMinGrowth = 2;
constexpr int kMaxAnnealingRounds = 16;
constexpr int kHistorySize = 10;
// A warm start is ignored if its prior term is this many times a typical sample's.
constexpr double kMaxStartVarianceRatio = 5;

class MapSearch {
 public:
  MapSearch(Backend& backend, const Plan& plan, const ObservationModel& observation_model,
            std::shared_ptr<const GaussianFit> prior, const ProgressCallback& progress)
      : backend_(backend),
        plan_(plan),
        observation_model_(observation_model),
        check_cancellation_([&](double) {
          if (progress) progress(0);
        }),
        linearizer_(backend, plan, *prior, check_cancellation_) {
    estimate.prior = prior;
    estimate.point.resize(prior->size);
    estimate.misfit_gradient.resize(prior->size);
    estimate.residual.resize(observation_model.rows());
  }

  // Starts from the mean of the latents `start`, if it is plausible and fits better than the
  // prior's mean. Returns whether it does.
  bool initialize(std::span<const float> start) {
    const auto stream = backend_.open_stream({1, 1});
    ForwardMap forward_map(*stream, plan_, 1, observation_model_);
    stream->download(estimate.residual.data(), forward_map.residual(prior().mean));
    estimate.prior_mean_residual = estimate.residual;
    estimate.gradients = 0.5;
    require_finite(std::isfinite(estimate.compute_objective()), "prediction");
    if (start.empty()) return false;

    std::vector<float> mean(prior().latent);
    const float weight = float(mean.size()) / float(start.size());
    for (size_t i = 0; i < start.size(); i += mean.size()) {
      for (size_t k = 0; k < mean.size(); ++k) mean[k] += weight * start[i + k];
    }
    const Coordinates coordinates(*stream, prior(), 1);
    const Tensor latent = stream->upload_constant(mean), x = coordinates.allocate();
    stream->apply(Function::sub, latent, latent, prior().mean);
    coordinates.from_direction(x, latent);
    MapEstimate candidate = estimate;
    stream->download(candidate.point.data(), x);
    if (!(candidate.compute_prior_term() < kMaxStartVarianceRatio * double(prior().latent)))
      return false;
    stream->download(candidate.residual.data(), forward_map.residual(coordinates.to_latent(x)));
    estimate.gradients = candidate.gradients = forward_map.get_gradient_count();
    if (!(sum_squares(candidate.residual) < sum_squares(estimate.residual))) return false;
    estimate = std::move(candidate);
    return true;
  }

  // Linearises, then takes L-BFGS steps, with the residuals multiplied by `weight`.
  // Returns whether they converged.
  bool run_round(float weight, const RoundSettings& settings) {
    ++round_;
    ObservationModel tempered_model = observation_model_;
    tempered_model.residual_scale = weight;
    estimate.row_basis = {};  // can be large
    const double initial_gradient_count = linearizer_.gradient_count;
    auto linearization = linearizer_.linearize(tempered_model, estimate.point,
                                               settings.max_discarded_signal, settings.max_rank);
    require_finite(linearization.has_value(), "gradient");
    static_cast<Linearization&>(estimate) = std::move(*linearization);
    estimate.gradients += linearizer_.gradient_count - initial_gradient_count;
    const bool has_converged = run_lbfgs(tempered_model, settings);
    // A trial step that overflowed was rejected, and the next round starts with a new history.
    require_finite(std::isfinite(estimate.compute_objective()), "prediction");
    return has_converged;
  }

  // Whether the Jacobian predicts the residuals of a few Laplace draws.
  bool are_laplace_draws_linear() {
    const auto stream = backend_.open_stream({1, 1});
    SamplerWorkspace workspace(*stream, plan_, 1, observation_model_, check_cancellation_);
    const Coordinates coordinates(*stream, prior(), 1);
    InitialFit fit(workspace.context, coordinates, prepare_initial_fit(*stream, estimate, {}));
    const Tensor z = workspace.context.allocate_latent();
    float nonlinearity = 0;
    for (int i = 0; i < kProbeCount && nonlinearity < kMaxProbeNonlinearity; ++i) {
      stream->fill_normal(z, 0, i, 0);
      fit.randomize(z, 0, i);
      stream->download(&nonlinearity, fit.start_at_laplace_draw());
    }
    estimate.gradients += workspace.forward_map.get_gradient_count();
    return nonlinearity < kMaxProbeNonlinearity;
  }

  MapEstimate estimate;

 private:
  const GaussianFit& prior() const { return *estimate.prior; }

  void require_finite(bool is_finite, const std::string& quantity) const {
    const bool has_solver = plan_.has_flow() && !observation_model_.physics;
    require(is_finite, Cause::sampling,
            (has_solver ? "the flow solve failed" : "the " + quantity + " became NaN or infinite") +
                " in round " + std::to_string(round_) + " of the search for the best fit" +
                (has_solver && round_ == 0 ? ", at the prior's mean" : ""));
  }

  bool run_lbfgs(const ObservationModel& tempered_model, const RoundSettings& settings) {
    const auto stream = backend_.open_stream({1, 1});
    SamplerWorkspace workspace(*stream, plan_, 1, tempered_model, check_cancellation_);
    const Coordinates coordinates(*stream, prior(), 1);
    const NoiseLevel level = make_prior_level(*stream, prior(), estimate.jacobian);
    LbfgsSolver solver(workspace.context, coordinates, level, kHistorySize);
    workspace.monitor.start();
    solver.start(stream->upload_constant(estimate.point));
    // Another round would cost about one gradient per row of the Jacobian.
    const Index max_iterations = std::max(settings.max_iterations, estimate.jacobian.rows / 5);
    Index iteration = 0;
    while (iteration < max_iterations &&
           solver.iterate_unless_converged(level, settings.tolerance)) {
      ++iteration;
      check_cancellation_(0);
    }
    stream->download(estimate.residual.data(), solver.residual);
    stream->download(estimate.point.data(), solver.x);
    stream->download(estimate.misfit_gradient.data(), solver.misfit_gradient);
    estimate.decrement = 0;
    if (iteration < max_iterations) stream->download(&estimate.decrement, solver.decrement);
    for (float& value : estimate.residual) value /= tempered_model.residual_scale;
    estimate.gradients += workspace.forward_map.get_gradient_count();
    return iteration < max_iterations;
  }

  Backend& backend_;
  const Plan& plan_;
  const ObservationModel& observation_model_;
  const ProgressCallback check_cancellation_;
  Linearizer linearizer_;
  int round_ = 0;
};

}  // namespace

double MapEstimate::compute_prior_term() const {
  double sum = 0;
  for (Index k = 0; k < prior->size; ++k) sum += point[k] * point[k] / prior->variance[k];
  return sum;
}

MapEstimate find_map_estimate(Backend& backend, const Plan& plan,
                              const ObservationModel& observation_model,
                              std::shared_ptr<const GaussianFit> prior,
                              const ProgressCallback& progress, const SearchOptions& options) {
  MapSearch search(backend, plan, observation_model, std::move(prior), progress);
  MapEstimate& estimate = search.estimate;
  const bool is_warm = search.initialize(options.start);
  if (options.is_annealed) {
    const double initial_weight = std::sqrt(kInitialAnnealedChi2 / sum_squares(estimate.residual));
    const double growth =
        std::max(kMinGrowth, std::pow(initial_weight, -1.0 / kMaxAnnealingRounds));
    for (double weight = initial_weight; weight < 0.99; weight *= growth)
      search.run_round(float(weight), kAnnealedRound);
  }
  const double row_count = double(observation_model.rows());
  const double max_excess = kMaxExcessChi2 * std::min(row_count, kMaxCountedRows);
  // Annealing needs the Jacobian only as a preconditioner. A warm start of a few rows implies a few
  // samples, whose steps cost less than another Jacobian.
  const bool needs_probes =
      estimate.prior->exact &&
      !(is_warm && Index(options.start.size()) < kMinProbedStartCount * estimate.prior->latent);
  bool is_tempering_allowed = !options.is_annealed;
  for (int round = 1;; ++round) {
    const double previous_objective = estimate.compute_objective(),
                 previous_excess = sum_squares(estimate.residual) - row_count;
    if (is_tempering_allowed && previous_excess > max_excess && round < kMaxRounds / 2) {
      search.run_round(float(std::sqrt(max_excess / previous_excess)), kCoarseRound);
      is_tempering_allowed =
          sum_squares(estimate.residual) - row_count < kStalledFraction * previous_excess;
      continue;
    }
    is_tempering_allowed = false;
    const bool has_converged =
        search.run_round(1, options.is_annealed ? kAnnealedRound : kFineRound);
    // A warm start has a large prior term in directions that the data do not inform, which does
    // not count.
    const double improvement = round == 1 && is_warm && has_converged
                                   ? previous_excess + row_count - sum_squares(estimate.residual)
                                   : previous_objective - estimate.compute_objective();
    const double rank = double(estimate.jacobian.rows);
    if (round == kMaxRounds || improvement < 1 + kMaxImprovement * rank) return std::move(estimate);
    if (has_converged && improvement < kMaxConvergedImprovement * rank &&
        (!needs_probes || search.are_laplace_draws_linear()))
      return std::move(estimate);
  }
}

std::vector<float> predict_readings(Backend& backend, const Plan& plan,
                                    const ObservationModel& observation_model,
                                    const MapEstimate& estimate) {
  const auto stream = backend.open_stream({1, 1});
  ForwardMap forward_map(*stream, plan, 1, observation_model);
  const Coordinates coordinates(*stream, *estimate.prior, 1);
  const Tensor point = stream->upload_constant(estimate.point);
  std::vector<float> readings(observation_model.rows());
  stream->download(readings.data(), forward_map.predict(coordinates.to_latent(point)));
  return readings;
}

}  // namespace ldps
