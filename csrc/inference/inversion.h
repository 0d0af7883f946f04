// The operations on a loaded model, with their validation and defaults. The Python bindings and the
// C library both call these. Arrays belong to the caller, and are dense and row-major.
#pragma once

#include "inference/arguments.h"
#include "inference/correction.h"
#include "inference/likelihood.h"
#include "inference/runtime.h"
#include "inference/setup.h"

namespace ldps {

inline constexpr const char* kSamplers[] = {"rto", "ldps", "mcmc"};  // the default first

// The `ldps` sampler takes a guidance rule after a colon, as in "ldps:japs".
enum class RuleName { adaptive, constant, dps, bayesian, japs, diffstategrad };
inline constexpr const char* kRules[] = {"adaptive", "constant", "dps",
                                         "bayesian", "japs",     "diffstategrad"};

// An option without a value takes the model's default.
struct SamplingOptions {
  IntegerArgument samples;
  std::uint64_t seed;
  IntegerArgument first_sample;
  std::optional<IntegerArgument> steps{};
  std::optional<std::span<const float>> initial_noise{};  // (samples, latent)
  // The remaining options apply to inversions only.
  std::optional<std::string> sampler{};
  std::optional<Guidance> guidance{};
  bool check = true;
  // Latents (rows, latent) for a warm start. Sample i starts from row i modulo `rows`.
  std::optional<std::span<const float>> start{};
  std::optional<IntegerArgument> ess{};       // the effective sample size that `mcmc` must reach
  Simulator simulator{};                      // if set, each sample is corrected in it
  std::optional<IntegerArgument> max_runs{};  // of the simulator, for one candidate of a sample
};

// The validated range of sample indices of a request, with its seed.
struct SampleRange {
  SampleRange(const Plan& plan, const SamplingOptions& options);
  Ensemble make_ensemble(float* theta, float* predicted) const;

  Index samples;
  std::uint64_t seed, first;
  const float* initial_noise = nullptr;
};

// A validated request. Constructing one runs no network.
class Inversion {
 public:
  Inversion(const Plan& plan, Observations observations, const SamplingOptions& options,
            Physics* physics);

  bool has_rule() const { return rule_.has_value(); }
  // Whether the sampler needs the MAP estimate. The checks compute one in any case.
  bool uses_map_estimate() const { return !rule_ || rule_ == RuleName::japs; }
  bool needs_statistics() const { return check_ || uses_map_estimate(); }

  // Fills `theta` (samples, θ) and `predicted` (samples, observations), and `latents`
  // (samples, latent) unless it is null. The plan of `runtime` may differ from the constructor's by
  // having prior statistics.
  void run(const Runtime& runtime, float* theta, float* predicted, const ProgressCallback& progress,
           float* latents = nullptr);

  Likelihood likelihood;  // `run` excludes the outliers, and a corrected surrogate's error
  const std::string sampler;
  const SampleRange sample_range;
  int steps;
  double zeta = 0;       // the step size of the `ldps` sampler; set by `run`
  double gradients = 0;  // evaluations per sample, including the amortised setup; set by `run`
  double r_hat = NAN, ess = NAN;  // set by `run` for `mcmc`
  // The default sampler's measure of nonlinearity (NaN if it took none), and the Metropolis moves
  // that each sample took as a result; set by `run`.
  double nonlinearity = NAN;
  Index move_count = 0;
  // The posterior probability of each family of a mixture; set by `run`.
  std::vector<double> family_probabilities;
  Index invalid_count = 0;        // the draws that were discarded as dry or failed; set by `run`
  const Index max_runs;           // 0 without a simulator
  CorrectionReport correction;    // set by `run` if there is a simulator
  std::vector<Warning> warnings;  // set by `run`

 private:
  class ProgressBudget;

  // The results refer to `runtime`, `setup` and `policy`.
  EnsembleSampler prepare_guidance(const Runtime& runtime, Backend& backend, const Setup& setup,
                                   const RedrawPolicy& policy);
  EnsembleSampler prepare_optimization(const Runtime& runtime, Backend& backend, const Setup& setup,
                                       const RedrawPolicy& policy, ProgressBudget& progress);
  void check_samples(const Ensemble& ensemble, Index max_misfit_count);
  RedrawPolicy make_redraw_policy(const Setup& setup) const;
  std::string explain_divergence() const;

  std::optional<RuleName> rule_;  // only the `ldps` sampler has one
  Guidance guidance_{};
  std::span<const float> start_;           // empty for a cold start
  const std::optional<Index> target_ess_;  // only `mcmc` has one
  const Simulator simulator_;
  bool check_;
  bool requires_data_fit_;  // the default sampler at its default steps, whose samples should fit
};

// Fills `theta` (samples, θ) with DDIM samples of the diffusion prior, of which a flow problem
// admits only those with a valid solution.
void sample_prior(const Runtime& runtime, const SamplingOptions& options, float* theta,
                  const ProgressCallback& progress);

// Maps `theta` (n, θ) to `states` (n, state), which hold every output at each of its times.
void run_surrogate(const Runtime& runtime, std::span<const float> theta, float* states,
                   const ProgressCallback& progress);

// Fills `misfit` (n) with ‖d − û‖² and `gradient` with its gradient, for latents `z` (n, latent) at
// timestep `t`. If `t` has no value, the latents are noise-free.
void misfit_gradient(const Runtime& runtime, const Likelihood& likelihood, std::span<const float> z,
                     const std::optional<IntegerArgument>& t, float* misfit, float* gradient,
                     const ProgressCallback& progress);

}  // namespace ldps
