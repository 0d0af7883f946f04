// The two uses of Markov chains: correcting the default sampler where the problem is nonlinear, and
// the sampler `mcmc`. See docs/explanation/mcmc.md.
#pragma once

#include "inference/runtime.h"
#include "inference/warning.h"
#include "samplers/chains.h"

namespace ldps {

// Each value is the worst over the families that were processed, or NaN if it was not measured.
struct ChainReport {
  double nonlinearity = NAN;
  double r_hat = NAN, ess = NAN;  // of `mcmc`
  Index move_count = 0;           // per sample of the default sampler
  double gradient_count = 0;      // in total, without the moves of the default sampler's samples
  std::vector<Warning> warnings;
};

// The Metropolis moves that follow each sample of the optimiser.
struct Moves {
  MoveSettings settings;
  Index count;
};

// Sample `first_sample` + i is row i of `latents`.
SamplerFactory make_copying_sampler(std::shared_ptr<const Matrix> latents,
                                    std::uint64_t first_sample = 0);

// In each method, `estimate` belongs to a Gaussian family, and `optimizer` is its default sampler.
class ChainRunner {
 public:
  // `policy` applies to the chains' starts. The referenced arguments must outlive the runner.
  ChainRunner(const Runtime& runtime, Backend& backend, const ObservationModel& observation_model,
              RedrawPolicy policy);

  // Returns the moves that the problem's nonlinearity needs, if any. They depend on neither the
  // seed nor the ensemble's size. Only the pilot chains call `progress`.
  std::optional<Moves> plan_moves(const MapEstimate& estimate, const SamplerFactory& optimizer,
                                  const ProgressCallback& progress);

  // Runs chains to the effective sample size `ess`. Returns a sampler that copies their thinned
  // draws, for the sample indices [0, sample_count).
  SamplerFactory run_mcmc(const MapEstimate& estimate, const SamplerFactory& optimizer,
                          Index sample_count, std::uint64_t seed, Index ess,
                          const ProgressCallback& progress);

  const ChainReport& get_report() const { return report_; }

 private:
  ChainSet start_chains(const MapEstimate& estimate, const SamplerFactory& optimizer,
                        std::uint64_t seed, const ProgressCallback& progress);

  const Runtime& runtime_;
  Backend& backend_;
  const ObservationModel& observation_model_;
  RedrawPolicy policy_;
  ChainReport report_;
};

}  // namespace ldps
