#include "core/error_features.h"

#include <algorithm>
#include <cmath>

#include "core/linear_algebra.h"

namespace ldps {
namespace {

struct Moments {
  double count = 0, sum = 0, sum_of_squares = 0, max_magnitude = 0;

  void add(double value) {
    ++count;
    sum += value;
    sum_of_squares += value * value;
    max_magnitude = std::max(max_magnitude, std::abs(value));
  }
  double get_mean() const { return count ? sum / count : 0; }
  double get_rms() const { return count ? std::sqrt(sum_of_squares / count) : 0; }
  double get_std() const {
    return std::sqrt(std::max(get_rms() * get_rms() - get_mean() * get_mean(), 0.0));
  }
};

// Returns the moments of `values` − `reference`. With a natural zero, each is first normalised.
Moments compare_results(const Output& output, std::span<const float> reference,
                        std::span<const float> values) {
  const auto compute_gain = [&](std::span<const float> x) {
    const double norm = output.natural_zero ? std::sqrt(sum_squares(x)) : 1;
    return norm > 0 ? 1 / norm : 0;
  };
  const double reference_gain = compute_gain(reference), gain = compute_gain(values);
  Moments moments;
  for (size_t i = 0; i < values.size(); ++i)
    moments.add(gain * values[i] - reference_gain * reference[i]);
  return moments;
}

}  // namespace

std::vector<double> compute_error_features(const Manifest& manifest, std::span<const float> mask,
                                           SurrogateCase reference, SurrogateCase sample) {
  const Grid& grid = manifest.grid;
  const auto get_anomaly = [&](Index i) { return double(sample.theta[i]) - reference.theta[i]; };
  const auto is_active = [&](Index cell) { return mask.empty() || mask[cell] != 0; };
  Moments field, differences, parameters;
  for (Index cell = 0; cell < grid.cells(); ++cell) {
    if (!is_active(cell)) continue;
    field.add(get_anomaly(cell));
    if (cell % grid.nx && is_active(cell - 1))
      differences.add(get_anomaly(cell) - get_anomaly(cell - 1));
    if (cell % grid.plane() >= grid.nx && is_active(cell - grid.nx))
      differences.add(get_anomaly(cell) - get_anomaly(cell - grid.nx));
  }
  for (const Parameter& parameter : manifest.parameters) {
    for (Index i = 0; i < parameter.size && !parameter.is_per_cell; ++i)
      parameters.add(get_anomaly(parameter.offset + i) / parameter.sd_ln);
  }

  std::vector<double> features;
  for (const Output& output : manifest.outputs) {
    const Index size = output.get_mode_count() * output.get_snapshot_size();
    const Moments state =
        compare_results(output, reference.result.subspan(output.surrogate_offset, size),
                        sample.result.subspan(output.surrogate_offset, size));
    const std::array<double, kErrorFeatureCount> row{1,
                                                     field.get_mean(),
                                                     field.get_std(),
                                                     differences.get_rms(),
                                                     parameters.get_rms(),
                                                     state.get_mean(),
                                                     state.get_rms(),
                                                     state.max_magnitude};
    features.insert(features.end(), row.begin(), row.end());
  }
  return features;
}

}  // namespace ldps
