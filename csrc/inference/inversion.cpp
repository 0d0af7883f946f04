#include "inference/inversion.h"

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "inference/markov_chains.h"
#include "inference/sample_check.h"
#include "inference/states.h"
#include "samplers/families.h"
#include "samplers/rto.h"
#include "samplers/rules.h"

namespace ldps {
namespace {

constexpr Index kMaxSteps = 100'000;
constexpr Index kDefaultEss = 400, kMinEss = 100, kMaxEss = 1'000'000;
constexpr double kChainProgress = 0.95;     // the rest of the progress of `mcmc` decodes its draws
constexpr double kPilotProgress = 0.3;      // of the default sampler, if it runs pilot chains
constexpr double kOptimizerProgress = 0.2;  // of samples whose moves follow in a separate pass
constexpr double kUncorrectedProgress = 0.3;  // of an inversion with a simulator
constexpr Index kDefaultMaxRuns = 4, kMaxRuns = 100;
constexpr int kMaxAttempts = 4;  // per sample
// An ensemble fails if more than 1 in this many samples exceed the limit of χ².
constexpr Index kSamplesPerAllowedMisfit = 10;
// The best of several attempts could pass by chance, so a replacement has a tighter limit.
constexpr double kReplacementDeviations = 3;
// A sample has diverged if its χ² is this many times both the limit and that of the prior's mean.
constexpr double kDivergenceFactor = 10;
// The lower bound of γ in the Bayesian rule, where ζ ∝ 1 / γ².
constexpr double kMinRelativeNoise = 0.01;

// Returns a callback that reports the interval [begin, end] of `progress`.
ProgressCallback scale_progress(const ProgressCallback& progress, double begin, double end) {
  if (!progress) return {};
  return [=](double fraction) { progress(std::lerp(begin, end, fraction)); };
}

// DDIM visits each step of the schedule at most once, and by default all of them.
int parse_ddim_steps(const Plan& plan, const std::optional<IntegerArgument>& steps) {
  const Index timestep_count = Index(plan.alpha_bar.size());
  return int(parse_integer("steps", steps.value_or(timestep_count), 1, timestep_count));
}

const Guidance& validate_guidance(const Guidance& guidance) {
  for (const double constant : {guidance.zeta_max, guidance.zeta_min, guidance.c}) {
    require(constant >= 0 && std::isfinite(constant), Cause::input,
            "guidance must be finite numbers that are not negative, not " +
                format_number(constant, 15));
  }
  return guidance;
}

// Returns the guidance rule of `sampler` ("name" or "name:rule"), or no value if it takes none.
std::optional<RuleName> parse_rule(const std::string& sampler) {
  const size_t colon = sampler.find(':');
  const std::string name = kSamplers[parse_choice("sampler", sampler.substr(0, colon), kSamplers)];
  const bool takes_rule = name == "ldps";
  if (colon == sampler.npos) return takes_rule ? std::optional(RuleName::adaptive) : std::nullopt;
  require(takes_rule, Cause::input,
          "sampler is '" + sampler + "', but only the sampler ldps takes a guidance rule");
  return RuleName(parse_choice("the guidance rule", sampler.substr(colon + 1), kRules));
}

double compute_step_size(RuleName rule, const Likelihood& likelihood, const Guidance& guidance) {
  if (rule == RuleName::adaptive) return likelihood.step_size(guidance);
  if (rule != RuleName::bayesian) return guidance.zeta_max;
  return guidance.zeta_max *
         std::pow(kMinRelativeNoise / std::max(likelihood.relative_noise(), kMinRelativeNoise), 2);
}

RuleFactory make_rule_factory(RuleName rule, const Likelihood& likelihood, double zeta) {
  if (zeta == 0) return {};
  // Residuals are fractions of the signal, so that neither the units nor the noise level change the
  // step.
  if (rule == RuleName::dps) return make_dps_rule(zeta * likelihood.get_residual_unit());
  return rule == RuleName::diffstategrad ? make_diffstategrad_rule(zeta)
                                         : make_normalised_rule(zeta);
}

std::span<const float> validate_start(const Plan& plan, const SamplingOptions& options,
                                      bool has_rule) {
  if (!options.start) return {};
  require(!has_rule, Cause::input,
          "start does not apply to sampler=\"ldps\", which starts from noise");
  const Index latent_size = get_manifest(plan).latent_size(), size = Index(options.start->size());
  require(size > 0 && size % latent_size == 0, Cause::input,
          "start has " + format_thousands(size) + " values; expected one or more latents of " +
              format_thousands(latent_size));
  require_finite("start", *options.start, latent_size);
  return *options.start;
}

// Validates the options that concern `mcmc`. Returns its ESS, or no value for another `sampler`.
std::optional<Index> parse_target_ess(const std::string& sampler, const SamplingOptions& options) {
  if (sampler != "mcmc") {
    require(!options.ess, Cause::input,
            "ess applies only to sampler=\"mcmc\", but sampler is '" + sampler + "'");
    return {};
  }
  const std::string reason = " does not apply to sampler=\"mcmc\", whose samples share chains";
  require(!options.start, Cause::input, "start" + reason);
  require(!options.initial_noise, Cause::input, "initial_noise" + reason);
  require(options.first_sample.value == 0, Cause::input,
          "first_sample is " + options.first_sample.text + ", but" + reason);
  return parse_integer("ess", options.ess.value_or(kDefaultEss), kMinEss, kMaxEss);
}

// Validates the options that concern a simulator. Returns `max_runs`, or 0 if there is none.
Index parse_max_runs(const std::string& sampler, const SamplingOptions& options, bool has_physics) {
  if (!options.simulator) {
    require(!options.max_runs, Cause::input, "max_runs applies only if a simulator is given");
    return 0;
  }
  require(sampler == kSamplers[0], Cause::input,
          "a simulator corrects only the default sampler, but sampler is '" + sampler + "'");
  require(!has_physics, Cause::input,
          "give physics or a simulator, not both: physics leaves no surrogate error to correct");
  return parse_integer("max_runs", options.max_runs.value_or(kDefaultMaxRuns), 1, kMaxRuns);
}

// Draws valid samples with `optimizer`, and only then moves them, so that no move is spent on a
// draw that is discarded.
SamplingReport sample_then_move(const Runtime& runtime, const ObservationModel& observation_model,
                                const SamplerFactory& optimizer, const Moves& moves,
                                const RedrawPolicy& policy, const Ensemble& ensemble,
                                const ProgressCallback& progress) {
  const auto starts =
      std::make_shared<Matrix>(ensemble.samples, runtime.plan().manifest->latent_size());
  Ensemble unmoved = ensemble;
  unmoved.latents = (*starts)[0];
  const SamplingReport first =
      runtime.sample(optimizer, observation_model, unmoved,
                     scale_progress(progress, 0, kOptimizerProgress), policy);
  SamplingReport report = runtime.sample(
      append_moves(make_copying_sampler(starts, ensemble.first), 0, moves.settings, moves.count),
      observation_model, ensemble, scale_progress(progress, kOptimizerProgress, 1), policy);
  report.gradient_count += first.gradient_count;
  report.invalid_count = first.invalid_count;
  return report;
}

void require_gaussian_families(std::span<const Family> families) {
  for (size_t k = 0; k < families.size(); ++k) {
    if (families[k].estimate.prior->exact || !is_sampled(families[k], families)) continue;
    const std::string subject = families.size() == 1
                                    ? "this model's prior"
                                    : "family " + std::to_string(k) + " (posterior probability " +
                                          format_number(families[k].probability, 3) + ")";
    throw Error(Cause::input, "sampler=\"mcmc\" needs a prior with a density, but " + subject +
                                  " is not Gaussian: only its denoiser defines it. Use the "
                                  "default sampler");
  }
}

}  // namespace

// Divides the progress among consecutive stages.
class Inversion::ProgressBudget {
 public:
  explicit ProgressBudget(ProgressCallback progress) : progress_(std::move(progress)) {}

  // Returns the callback of a stage that takes `fraction` of the total, or all that remains.
  ProgressCallback reserve(double fraction = 1) {
    begin_ = std::exchange(end_, std::min(1.0, end_ + fraction));
    return scale_progress(progress_, begin_, end_);
  }
  void release() { end_ = begin_; }  // the last stage did not run

 private:
  const ProgressCallback progress_;
  double begin_ = 0, end_ = 0;
};

SampleRange::SampleRange(const Plan& plan, const SamplingOptions& options)
    : samples(sample_count(options.samples)),
      seed(options.seed),
      first(parse_integer("first_sample", options.first_sample, 0, Index{1} << 62)) {
  const Index latent_size = get_manifest(plan).latent_size();
  if (!options.initial_noise) return;
  const std::span<const float> noise = *options.initial_noise;
  require(Index(noise.size()) == samples * latent_size, Cause::input,
          "initial_noise has " + format_number(double(noise.size()) / double(latent_size), 10) +
              " rows for " + std::to_string(samples) + " samples");
  require_finite("initial_noise", noise, latent_size);
  initial_noise = noise.data();
}

Ensemble SampleRange::make_ensemble(float* theta, float* predicted) const {
  return {samples, seed, first, initial_noise, theta, predicted};
}

Inversion::Inversion(const Plan& plan, Observations observations, const SamplingOptions& options,
                     Physics* physics)
    : likelihood(plan, std::move(observations), physics),
      sampler(options.sampler.value_or(kSamplers[0])),
      sample_range(plan, options),
      max_runs(parse_max_runs(sampler, options, physics != nullptr)),
      rule_(parse_rule(sampler)),
      start_(validate_start(plan, options, has_rule())),
      target_ess_(parse_target_ess(sampler, options)),
      simulator_(options.simulator),
      check_(options.check),
      requires_data_fit_(!options.steps && !rule_) {
  if (!rule_) {
    require(!options.guidance, Cause::input,
            "guidance is for sampler=\"ldps\": sampler '" + sampler + "' has no step size");
    steps = int(parse_integer("steps", options.steps.value_or(plan.manifest->steps), 1, kMaxSteps));
    return;
  }
  steps = parse_ddim_steps(plan, options.steps);
  // JAPS computes its step length, so the model's constants do not apply.
  const Guidance default_guidance =
      rule_ == RuleName::japs ? Guidance{1, 1, 0} : plan.manifest->guidance;
  guidance_ = validate_guidance(options.guidance.value_or(default_guidance));
}

void Inversion::run(const Runtime& runtime, float* theta, float* predicted,
                    const ProgressCallback& progress, float* latents) {
  const Plan& plan = runtime.plan();
  HostLimitedBackend backend(runtime.backend(), likelihood.weighted().physics);
  const Setup setup = needs_statistics()
                          ? prepare_inversion(backend, plan, runtime.get_gaussian_fits(),
                                              likelihood, start_, check_, progress)
                          : Setup{likelihood, {}};
  likelihood = setup.likelihood;
  warnings = setup.warnings;
  family_probabilities = {};
  for (const Family& family : setup.families) {
    if (setup.families.size() > 1) family_probabilities.push_back(family.probability);
  }

  const RedrawPolicy policy = make_redraw_policy(setup);
  Ensemble ensemble = sample_range.make_ensemble(theta, predicted);
  Matrix latent_buffer(simulator_ && !latents ? ensemble.samples : 0, plan.manifest->latent_size());
  ensemble.latents = latent_buffer.rows ? latent_buffer[0] : latents;
  ensemble.start = start_;
  ProgressBudget budget(simulator_ ? scale_progress(progress, 0, kUncorrectedProgress) : progress);
  EnsembleSampler draw_samples;
  SamplingReport report;
  gradients = setup.gradients;
  try {
    draw_samples = rule_ ? prepare_guidance(runtime, backend, setup, policy)
                         : prepare_optimization(runtime, backend, setup, policy, budget);
    report = draw_samples(ensemble, budget.reserve());
  } catch (const InvalidDraws&) {
    throw;
  } catch (const Error& error) {
    if (error.cause != Cause::sampling) throw;
    throw Error(Cause::sampling, error.what() + explain_divergence());
  }
  gradients += report.gradient_count;
  invalid_count = report.invalid_count;
  std::ranges::move(describe_redraws(report.redraws), std::back_inserter(warnings));
  check_samples(ensemble,
                check_ && requires_data_fit_ ? policy.max_poor_fit_count : ensemble.samples);

  if (simulator_) {
    likelihood = setup.likelihood.without_surrogate_error(plan);
    correction = correct_samples(backend, plan,
                                 {simulator_, max_runs, setup, likelihood, draw_samples, check_},
                                 ensemble, scale_progress(progress, kUncorrectedProgress, 1));
    gradients += correction.gradient_count;
    // The runs are too costly to discard, so a misfit in the simulator is never an error.
    std::erase_if(warnings, [](const Warning& warning) { return warning.code == "poor_fit"; });
    check_samples(ensemble, ensemble.samples);
  } else if (!report.dry_samples.empty()) {
    warnings.push_back(describe_dry_samples(report.dry_samples));
  }
  gradients /= double(ensemble.samples);
}

// Warns of samples that do not fit, or throws if there are more than `max_misfit_count`.
void Inversion::check_samples(const Ensemble& ensemble, Index max_misfit_count) {
  const size_t predicted_size = ensemble.samples * likelihood.observations().rows();
  const auto misfit = SampleCheck(likelihood.get_error_model())
                          .find_misfit({ensemble.predicted, predicted_size}, ensemble.first);
  if (!misfit) return;
  require(misfit->sample_count <= max_misfit_count, Cause::data,
          misfit->warning.message + kDataAdvice);
  warnings.push_back(misfit->warning);
}

EnsembleSampler Inversion::prepare_guidance(const Runtime& runtime, Backend& backend,
                                            const Setup& setup, const RedrawPolicy& policy) {
  const Plan& plan = runtime.plan();
  ObservationModel observation_model = setup.likelihood.weighted();
  SamplerFactory factory;
  zeta = compute_step_size(*rule_, likelihood, guidance_);
  if (rule_ == RuleName::japs) {
    factory = make_ldps_sampler(
        steps, make_japs_rule(backend, plan, setup.get_map_estimate(), steps, zeta));
  } else {
    factory = make_ldps_sampler(steps, make_rule_factory(*rule_, likelihood, zeta));
    observation_model = setup.likelihood.whiten_by_noise();
  }
  return [=, &runtime, &policy](const Ensemble& ensemble, const ProgressCallback& progress) {
    return runtime.sample(factory, observation_model, ensemble, progress, policy);
  };
}

EnsembleSampler Inversion::prepare_optimization(const Runtime& runtime, Backend& backend,
                                                const Setup& setup, const RedrawPolicy& policy,
                                                ProgressBudget& budget) {
  const Plan& plan = runtime.plan();
  const ObservationModel observation_model = setup.likelihood.weighted();
  if (target_ess_) require_gaussian_families(setup.families);
  ChainRunner chain_runner(runtime, backend, observation_model, policy);
  std::optional<Moves> separate_moves;
  const SamplerFactory factory = make_mixture_sampler(setup.families, [&](const Family& family) {
    const MapEstimate& estimate = family.estimate;
    const SamplerFactory optimizer = make_rto_sampler(
        backend, plan, estimate, {steps, !requires_data_fit_}, plan.manifest->relaxation);
    if (target_ess_) {
      return chain_runner.run_mcmc(estimate, optimizer, sample_range.samples, sample_range.seed,
                                   *target_ess_,
                                   budget.reserve(kChainProgress * family.probability));
    }
    // Moves are costly, and cannot correct samples of data that contradict the prior.
    const bool has_conflict = std::ranges::count(warnings, "prior_conflict", &Warning::code) > 0;
    if (!estimate.prior->exact || !requires_data_fit_ || has_conflict) return optimizer;
    const std::optional<Moves> moves = chain_runner.plan_moves(
        estimate, optimizer, budget.reserve(kPilotProgress * family.probability));
    if (!moves) {
      budget.release();
    } else if (observation_model.has_margin(plan) && setup.families.size() == 1) {
      separate_moves = moves;
    } else {
      return append_moves(optimizer, steps, moves->settings, moves->count);
    }
    return optimizer;
  });
  const ChainReport& chains = chain_runner.get_report();
  nonlinearity = chains.nonlinearity;
  move_count = chains.move_count;
  r_hat = chains.r_hat;
  ess = chains.ess;
  gradients += chains.gradient_count;
  warnings.insert(warnings.end(), chains.warnings.begin(), chains.warnings.end());

  // A chain's draw has no second attempt.
  return [=, &runtime, policy = target_ess_ ? RedrawPolicy() : policy](
             const Ensemble& ensemble, const ProgressCallback& progress) {
    if (!separate_moves)
      return runtime.sample(factory, observation_model, ensemble, progress, policy);
    return sample_then_move(runtime, observation_model, factory, *separate_moves, policy, ensemble,
                            progress);
  };
}

RedrawPolicy Inversion::make_redraw_policy(const Setup& setup) const {
  RedrawPolicy policy{kMaxAttempts};
  if (!requires_data_fit_) return policy;
  const ErrorModel errors = likelihood.get_error_model();
  policy.compute_chi2 = std::bind_front(&SampleCheck::compute_chi2, SampleCheck(errors));
  double chi2_at_mean = 0;
  for (const double residual : setup.get_map_estimate().prior_mean_residual)
    chi2_at_mean += residual * residual;
  policy.divergence_limit =
      kDivergenceFactor * std::max(chi2_at_mean, errors.compute_chi2_threshold());
  if (!check_) return policy;
  policy.fit_limit = errors.compute_chi2_threshold();
  policy.replacement_limit = errors.compute_chi2_threshold(kReplacementDeviations);
  policy.max_poor_fit_count = sample_range.samples / kSamplesPerAllowedMisfit;
  return policy;
}

std::string Inversion::explain_divergence() const {
  const auto conflict = std::ranges::find(warnings, "prior_conflict", &Warning::code);
  if (conflict != warnings.end()) return ". The cause: " + conflict->message;
  const std::string source =
      likelihood.weighted().physics ? "the physics or a network" : "a network";
  return ": " + source + " overflows on the fields that the sampler reaches" +
         (zeta > 0 ? ". Try a step size below zeta = " + format_number(zeta, 3)
                   : ". Check the model, and whether sigma is too small");
}

void sample_prior(const Runtime& runtime, const SamplingOptions& options, float* theta,
                  const ProgressCallback& progress) {
  const SampleRange range(runtime.plan(), options);
  require(!options.sampler && !options.guidance, Cause::input,
          "prior samples take no sampler and no guidance");
  require(!options.start && !options.ess, Cause::input, "prior samples take no start and no ess");
  require(!options.simulator && !options.max_runs, Cause::input,
          "prior samples take no simulator and no max_runs");
  const SamplerFactory ddim = make_ldps_sampler(parse_ddim_steps(runtime.plan(), options.steps));
  float unused_predicted;
  runtime.sample(ddim, {}, range.make_ensemble(theta, &unused_predicted), progress);
}

void run_surrogate(const Runtime& runtime, std::span<const float> theta, float* states,
                   const ProgressCallback& progress) {
  const Manifest& manifest = get_manifest(runtime.plan());
  require_finite("log_k", theta, manifest.theta_size());
  const Index sample_count = Index(theta.size()) / manifest.theta_size();
  if (!manifest.has_time_axis() || runtime.plan().has_flow())
    return runtime.predict(sample_count, theta.data(), states, progress);
  std::vector<float> results(sample_count * manifest.surrogate_size());
  runtime.predict(sample_count, theta.data(), results.data(), progress);
  expand_states(runtime.plan(), results, states);
}

void misfit_gradient(const Runtime& runtime, const Likelihood& likelihood, std::span<const float> z,
                     const std::optional<IntegerArgument>& t, float* misfit, float* gradient,
                     const ProgressCallback& progress) {
  const Index latent_size = get_manifest(runtime.plan()).latent_size();
  require_finite("z", z, latent_size);
  const int step =
      t ? int(parse_integer("t", *t, 0, Index(runtime.plan().alpha_bar.size()) - 1)) : -1;
  runtime.misfit_gradient(likelihood.unweighted(), Index(z.size()) / latent_size, z.data(), step,
                          misfit, gradient, progress);
}

}  // namespace ldps
