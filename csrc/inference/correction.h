// Corrects samples in the host's simulator, which needs no adjoint.
// See docs/explanation/correction.md.
#pragma once

#include "inference/runtime.h"
#include "inference/setup.h"

namespace ldps {

// Runs each row of `theta` (n, θ), and fills that row of `readings` (n, observations), of which
// only the heads are used. A run that is dry or fails has a head that is not finite. It is called
// once per round, on the thread that called the inversion.
using Simulator = std::function<void(std::span<const float> theta, std::span<double> readings)>;

// Draws the samples that an ensemble selects.
using EnsembleSampler = std::function<SamplingReport(const Ensemble&, const ProgressCallback&)>;

struct CorrectionRequest {
  const Simulator& simulator;
  Index max_runs;                  // of one candidate; a replacement starts a new count
  const Setup& setup;              // of the samples, whose errors include the surrogate's
  const Likelihood& likelihood;    // without the surrogate's error
  const EnsembleSampler& sampler;  // draws the replacements
  bool check;                      // whether to reject a simulator of another site
};

struct CorrectionReport {
  std::vector<Index> run_counts;  // of each sample, including its discarded candidates
  Index replaced_count = 0;       // the samples whose first candidate was discarded
  double gradient_count = 0;
};

// Updates the fields and the latents of `ensemble`, and sets its predictions to the simulator's.
// Throws if almost every run is dry or fails, or if the first runs contradict the surrogate.
CorrectionReport correct_samples(Backend& backend, const Plan& plan,
                                 const CorrectionRequest& request, const Ensemble& ensemble,
                                 const ProgressCallback& progress);

}  // namespace ldps
