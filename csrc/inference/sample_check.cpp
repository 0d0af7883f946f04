#include "inference/sample_check.h"

#include <algorithm>

#include "core/text.h"

namespace ldps {
namespace {

constexpr size_t kMaxNamedSamples = 8;

// Returns a text such as "sample 3" or "samples 3, 5 and 2 more".
std::string list_samples(const std::vector<std::uint64_t>& indices) {
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(indices.size(), kMaxNamedSamples); ++i) {
    names.push_back(std::to_string(indices[i]));
  }
  const Index omitted_count = Index(indices.size() - names.size());
  return (indices.size() == 1 ? "sample " : "samples ") + join_strings(names) +
         (omitted_count ? " and " + format_thousands(omitted_count) + " more" : "");
}

}  // namespace

std::optional<SampleCheck::Misfit> SampleCheck::find_misfit(std::span<const float> predicted,
                                                            std::uint64_t first_sample) const {
  const Observations& observations = errors_.get_observations();
  const Index sample_count = Index(predicted.size()) / observations.rows();
  std::vector<std::uint64_t> indices;
  std::vector<double> chi2_values,
      predicted_sum(observations.rows());  // over the samples that exceed the limit
  for (Index sample_index = 0; sample_index < sample_count; ++sample_index) {
    const float* sample_predicted = &predicted[sample_index * observations.rows()];
    const double chi2 = compute_chi2(sample_predicted);
    if (chi2 <= limit_) continue;
    indices.push_back(first_sample + sample_index);
    chi2_values.push_back(chi2);
    for (Index i = 0; i < observations.rows(); ++i) predicted_sum[i] += sample_predicted[i];
  }
  if (indices.empty()) return {};

  const Index failed_count = Index(indices.size());
  std::vector<double> residual;
  for (Index i = 0; i < observations.rows(); ++i)
    residual.push_back(predicted_sum[i] / double(failed_count) - observations.value[i]);
  std::ranges::sort(chi2_values);
  const double row_count = double(errors_.count_rows());
  const std::vector<Index> rows = find_worst_rows(errors_, residual);
  const std::string message =
      "the samples do not fit the data: χ²/N exceeds its limit of " +
      format_number(limit_ / row_count, 3) + " in " + format_thousands(failed_count) + " of " +
      format_thousands(sample_count) + " (" + list_samples(indices) + "), with a median of " +
      format_number(chi2_values[failed_count / 2] / row_count, 3) +
      ". The worst wells: " + describe_residuals(observations, rows, residual, "their mean");
  return Misfit{failed_count, {"poor_fit", message, rows}};
}

Warning describe_dry_samples(const std::vector<std::uint64_t>& indices) {
  return {"may_be_dry", list_samples(indices) +
                            " may run dry: the model predicts so for every draw, and the wettest "
                            "was kept. Correct the samples in the simulator to be certain"};
}

std::vector<Warning> describe_redraws(std::span<const Redraw> redraws) {
  std::vector<Warning> warnings;
  for (const bool has_diverged : {true, false}) {
    std::vector<std::uint64_t> indices;
    for (const Redraw& redraw : redraws) {
      if (redraw.has_diverged == has_diverged) indices.push_back(redraw.sample);
    }
    if (indices.empty()) continue;
    const char* cause = has_diverged ? " failed numerically" : " exceeded the limit of χ²";
    const char* verb = indices.size() == 1 ? " and was" : " and were";
    warnings.push_back({"redrawn", list_samples(indices) + cause + verb + " drawn again"});
  }
  return warnings;
}

}  // namespace ldps
