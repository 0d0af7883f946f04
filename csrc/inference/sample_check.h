// Tests whether the samples fit the data, and reports those that were redrawn.
// See docs/explanation/checks.md.
#pragma once

#include "inference/plausibility.h"
#include "samplers/batch_sampler.h"

namespace ldps {

class SampleCheck {
 public:
  explicit SampleCheck(const ErrorModel& errors)
      : errors_(errors), limit_(errors.compute_chi2_threshold()) {}

  // `predicted` holds one sample's rows.
  double compute_chi2(const float* predicted) const { return errors_.compute_chi2(predicted); }

  struct Misfit {
    Index sample_count;  // the number of samples that exceed the limit
    Warning warning;
  };

  // Tests `predicted` (samples, rows), whose row 0 is sample `first_sample`.
  std::optional<Misfit> find_misfit(std::span<const float> predicted,
                                    std::uint64_t first_sample) const;

 private:
  const ErrorModel errors_;
  const double limit_;
};

// Returns one warning for each cause in `redraws`: divergence, or a poor fit.
std::vector<Warning> describe_redraws(std::span<const Redraw> redraws);

// Returns the warning for samples of which every draw was predicted to be dry.
Warning describe_dry_samples(const std::vector<std::uint64_t>& indices);

}  // namespace ldps
