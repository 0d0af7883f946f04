#include "inference/markov_chains.h"

#include "core/text.h"
#include "samplers/nonlinearity.h"

namespace ldps {
namespace {

constexpr std::uint64_t kPilotSeed = 0x70696C6F74;
// A sample of the default sampler moves for this many integrated autocorrelation times. The
// optimiser overpopulates rare states, which decay more slowly than the pilot's autocorrelation.
constexpr double kAutocorrelationTimes = 16;
constexpr Index kMaxGradientsPerSample = 4000;
// The pilot's chains measure that time once they are 8 times as long.
constexpr StoppingRule kPilotRule{8 * kChainCount, INFINITY, kMaxGradientsPerSample / 2};
// The stopping rule of `mcmc`. Eight converged chains with an ESS of 400 reach an R-hat of 1.03.
constexpr double kMaxRHat = 1.05;
constexpr Index kMaxGradientsPerEffectiveSample = 1000;

// Returns a callback that only lets `progress` cancel.
ProgressCallback make_cancellation_check(const ProgressCallback& progress) {
  return [progress](double) {
    if (progress) progress(0);
  };
}

std::string describe_diagnostics(const ChainDiagnostics& diagnostics) {
  return "an effective sample size of " + format_thousands(Index(diagnostics.ess)) +
         " and an R-hat of " + format_number(diagnostics.r_hat, 3);
}

}  // namespace

SamplerFactory make_copying_sampler(std::shared_ptr<const Matrix> latents,
                                    std::uint64_t first_sample) {
  return [=](const Context& context) -> Sampler {
    return [=](const Tensor& z, std::uint64_t, SampleIndices samples) {
      Matrix rows(z.rows, z.cols);
      for (Index row = 0; row < rows.rows; ++row)
        std::copy_n((*latents)[Index(samples[row] - first_sample)], rows.cols, rows[row]);
      context.stream.upload(z, rows[0]);
      context.advance(double(z.rows));
      return LastEvaluation::elsewhere;
    };
  };
}

ChainRunner::ChainRunner(const Runtime& runtime, Backend& backend,
                         const ObservationModel& observation_model, RedrawPolicy policy)
    : runtime_(runtime),
      backend_(backend),
      observation_model_(observation_model),
      policy_(std::move(policy)) {
  policy_.max_poor_fit_count = kChainCount;  // the ensemble's limit would depend on its size
}

ChainSet ChainRunner::start_chains(const MapEstimate& estimate, const SamplerFactory& optimizer,
                                   std::uint64_t seed, const ProgressCallback& progress) {
  const Plan& plan = runtime_.plan();
  Matrix fields(kChainCount, plan.get_theta_size()),
      predicted(kChainCount, observation_model_.rows()),
      latents(kChainCount, estimate.prior->latent);
  Ensemble starts{kChainCount, seed, 0, nullptr, fields[0], predicted[0]};
  starts.latents = latents[0];
  report_.gradient_count +=
      runtime_
          .sample(optimizer, observation_model_, starts, make_cancellation_check(progress), policy_)
          .gradient_count;
  return {backend_, plan, observation_model_, estimate, std::move(latents), seed, progress};
}

std::optional<Moves> ChainRunner::plan_moves(const MapEstimate& estimate,
                                             const SamplerFactory& optimizer,
                                             const ProgressCallback& progress) {
  const Nonlinearity nonlinearity =
      measure_nonlinearity(backend_, runtime_.plan(), observation_model_, estimate);
  report_.nonlinearity = std::fmax(report_.nonlinearity, nonlinearity.value);
  report_.gradient_count += nonlinearity.gradient_count;
  if (!nonlinearity.needs_moves()) return {};

  ChainSet pilot = start_chains(estimate, optimizer, kPilotSeed, progress);
  const ChainDiagnostics diagnostics = pilot.run(kPilotRule);
  report_.gradient_count += pilot.get_gradient_count();

  const MoveSettings settings = pilot.make_move_settings();
  const double autocorrelation_time =
      double(kChainCount * pilot.get_draws_per_chain()) / diagnostics.ess;
  const Index needed_move_count = Index(std::ceil(kAutocorrelationTimes * autocorrelation_time));
  const Index max_move_count = kMaxGradientsPerSample / settings.step_count;
  const Index move_count = std::min(needed_move_count, max_move_count);
  report_.move_count = std::max(report_.move_count, move_count);
  if (move_count < needed_move_count) {
    report_.warnings.push_back(
        {"not_mixed", "the problem is nonlinear, and the samples may be biased: each stopped at " +
                          format_thousands(move_count) + " Metropolis moves, the limit of " +
                          format_thousands(kMaxGradientsPerSample) +
                          " gradients, but needs at least " + format_thousands(needed_move_count) +
                          ". Use sampler=\"mcmc\" for longer chains"});
  }
  return Moves{settings, move_count};
}

SamplerFactory ChainRunner::run_mcmc(const MapEstimate& estimate, const SamplerFactory& optimizer,
                                     Index sample_count, std::uint64_t seed, Index ess,
                                     const ProgressCallback& progress) {
  ChainSet chains = start_chains(estimate, optimizer, seed, progress);
  const Index max_gradient_count = kMaxGradientsPerEffectiveSample * ess;
  const StoppingRule rule{double(ess), kMaxRHat, max_gradient_count / kChainCount, sample_count};
  const ChainDiagnostics diagnostics = chains.run(rule);
  report_.gradient_count += chains.get_gradient_count();
  report_.r_hat = std::fmax(report_.r_hat, diagnostics.r_hat);
  report_.ess = std::fmin(report_.ess, diagnostics.ess);
  if (!rule.is_met(diagnostics)) {
    report_.warnings.push_back(
        {"not_mixed", "the Markov chains have not converged: at the limit of " +
                          format_thousands(max_gradient_count) + " gradients they have " +
                          describe_diagnostics(diagnostics) +
                          "; expected at least ess = " + format_thousands(ess) + " and at most " +
                          format_number(kMaxRHat, 3) + ". The limit grows with ess"});
  }
  return make_copying_sampler(std::make_shared<const Matrix>(chains.select_draws()));
}

}  // namespace ldps
