// A plan loaded on a backend. Arrays belong to the caller, and are dense and row-major. Several
// threads may call one runtime concurrently.
#pragma once

#include "samplers/batch_sampler.h"
#include "samplers/gaussian_fits.h"

namespace ldps {

BackendFactory make_cpu_factory(const std::string& isa, int threads, Precision precision);

struct SamplingReport {
  std::vector<Redraw> redraws;  // in order
  double gradient_count;        // summed over the samples
  Index invalid_count = 0;      // the draws that were discarded as dry or failed
  // The samples of which every draw was predicted to be dry. Each holds its largest margin.
  std::vector<std::uint64_t> dry_samples{};
};

// Almost no draw has a valid flow solution.
struct InvalidDraws : Error {
  explicit InvalidDraws(const std::string& message) : Error(Cause::sampling, message) {}
};

class Runtime {
 public:
  Runtime(std::string_view plan_bytes, int threads, const std::string& isa, Precision precision)
      : Runtime(plan_bytes, make_cpu_factory(isa, threads, precision)) {}
  Runtime(std::string_view plan_bytes, const BackendFactory& backend_factory)
      : plan_(plan_bytes), backend_(backend_factory(plan_)) {}

  const Plan& plan() const { return plan_; }
  Backend& backend() const { return *backend_; }
  const GaussianFits& get_gaussian_fits() const;  // loaded by the first call

  // Throws if a sample diverges in every attempt, or if almost no draw has a valid flow solution.
  SamplingReport sample(const SamplerFactory& factory, const ObservationModel& observation_model,
                        const Ensemble& ensemble, const ProgressCallback& progress,
                        const RedrawPolicy& policy = {}) const;

  // y = net(x), for `sample_count` rows. `step` is the denoiser's timestep.
  void forward(Net net, Index sample_count, const float* x, int step, float* y,
               const ProgressCallback& progress) const;

  // Runs the plan's forward model, from rows of θ to `outputs` (sample_count, surrogate_size).
  // Throws if a solution is invalid, unless `is_valid` is given to receive that for each row.
  void predict(Index sample_count, const float* theta, float* outputs,
               const ProgressCallback& progress, bool* is_valid = nullptr) const;

  // ‖residual‖² and its gradient, through the denoiser unless `step` is negative.
  void misfit_gradient(const ObservationModel& observation_model, Index sample_count,
                       const float* z, int step, float* misfit, float* gradient,
                       const ProgressCallback& progress) const;

  // Each kernel's mean time in one guided step of one sample.
  std::vector<KernelTime> profile(const ObservationModel& observation_model, int steps) const;

 private:
  Plan plan_;
  std::unique_ptr<Backend> backend_;
  mutable std::mutex mutex_;
  mutable GaussianFits gaussian_fits_;
};

}  // namespace ldps
