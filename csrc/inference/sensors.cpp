#include "inference/sensors.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "inference/positions.h"

namespace ldps {
namespace {

// A time this far beyond an output's times, relative to their magnitude, counts as rounding.
constexpr double kTimeTolerance = 1e-7;
constexpr Index kMaxOperatorEntries = 100'000'000;

// Returns each row's index in `manifest.outputs`, or 0 for a log_k row.
std::vector<int> resolve_outputs(const Observations& observations, const Manifest& manifest) {
  const int output_count = int(manifest.outputs.size());
  std::vector<int> output = observations.output;
  for (Index i = 0; i < observations.rows(); ++i) {
    if (!observations.is_head[i] || (output[i] == kUnspecified && output_count == 1)) output[i] = 0;
  }
  observations.labels.reject([&](Index i) { return output[i] < 0 || output[i] >= output_count; },
                             [&](Index i) {
                               std::vector<std::string> names;
                               for (const Output& declared_output : manifest.outputs)
                                 names.push_back(declared_output.name);
                               return (output[i] == kUnspecified
                                           ? "no output is named"
                                           : "unknown output " + std::to_string(output[i])) +
                                      "; the model's outputs are " + join_strings(names);
                             });
  observations.labels.reject(
      [&](Index i) {
        return observations.relative_noise[i] > 0 && !manifest.outputs[output[i]].natural_zero;
      },
      "relative noise has no meaning for an output without a natural zero; give sigma, in the "
      "values' units");
  return output;
}

// Sets the time index, weight and stride of each row of `sensors`, whose outputs are set.
void resolve_times(const Observations& observations, const Manifest& manifest, Sensors& sensors) {
  const std::vector<double>& time = observations.time;
  const auto get_output = [&](Index i) -> const Output& {
    return manifest.outputs[sensors.output[i]];
  };
  const auto has_time_axis = [&](Index i) {
    return observations.is_head[i] && !get_output(i).times.empty();
  };
  const auto describe_times = [&](Index i) {
    const Output& output = get_output(i);
    const std::string last_time = format_number(output.times.back(), 10);
    return "the output " + output.name + " has " +
           (output.times.size() == 1
                ? "only the time " + last_time
                : "times from " + format_number(output.times.front(), 10) + " to " + last_time);
  };
  observations.labels.reject([&](Index i) { return has_time_axis(i) && std::isnan(time[i]); },
                             [&](Index i) { return "no time is given; " + describe_times(i); });
  observations.labels.reject(
      [&](Index i) {
        if (!has_time_axis(i)) return false;
        const double first = get_output(i).times.front(), last = get_output(i).times.back();
        const double tolerance = kTimeTolerance * std::max(std::abs(first), std::abs(last));
        return time[i] < first - tolerance || time[i] > last + tolerance;
      },
      [&](Index i) {
        return "the time " + format_number(time[i], 10) + " is out of range; " + describe_times(i);
      });

  sensors.time_index = sensors.time_stride = std::vector<Index>(observations.rows());
  sensors.time_weight.resize(observations.rows());
  for (Index i = 0; i < observations.rows(); ++i) {
    if (!has_time_axis(i)) continue;
    const std::vector<double>& times = get_output(i).times;
    const double clamped_time = std::clamp(time[i], times.front(), times.back());
    const Index t = std::ranges::upper_bound(times, clamped_time) - times.begin() - 1;
    sensors.time_index[i] = t;
    if (clamped_time == times[t]) continue;
    sensors.time_weight[i] = (clamped_time - times[t]) / (times[t + 1] - times[t]);
    sensors.time_stride[i] = get_output(i).get_snapshot_size();
  }
}

// Appends the entries of `row`, a head of `output`, over the surrogate's result.
void add_head_entries(CsrMatrix& matrix, const Sensors& sensors, Index row, const Output& output,
                      std::span<const float> time_basis) {
  const Index t = sensors.time_index[row], snapshot_size = output.get_snapshot_size();
  const double next_weight = sensors.time_weight[row];
  for (Index mode = 0; mode < output.get_mode_count(); ++mode) {
    double mode_weight = 1;
    if (!output.times.empty()) {
      const float* basis = &time_basis[mode * output.get_time_count() + t];
      mode_weight =
          next_weight == 0 ? basis[0] : std::lerp(double(basis[0]), double(basis[1]), next_weight);
    }
    const Index shift = output.surrogate_offset - output.state_offset + (mode - t) * snapshot_size;
    for (Index tap = row * Sensors::kTapCount; tap < (row + 1) * Sensors::kTapCount; ++tap) {
      if (sensors.weight[tap] == 0 && !output.times.empty()) continue;
      matrix.add_entry(sensors.index[tap] + shift, float(sensors.weight[tap] * mode_weight));
    }
  }
}

void check_operator_size(const Observations& observations, const Sensors& sensors,
                         const Manifest& manifest) {
  Index entry_count = 0;
  for (Index row = 0; row < observations.rows(); ++row) {
    if (observations.is_head[row])
      entry_count += Sensors::kTapCount * manifest.outputs[sensors.output[row]].get_mode_count();
  }
  require(entry_count <= kMaxOperatorEntries, Cause::input,
          "the observations read " + format_thousands(entry_count) +
              " values of the surrogate (4 per row and temporal mode); the limit is " +
              format_thousands(kMaxOperatorEntries));
}

}  // namespace

TapTable::TapTable(const Sensors& sensors, const Manifest& manifest)
    : tap_count(Sensors::kTapCount * (manifest.has_time_axis() ? 2 : 1)) {
  for (Index row = 0; row < Index(sensors.output.size()); ++row) {
    sensors.for_each_tap(row, [&](Index tap_index, float tap_weight) {
      index.push_back(std::int32_t(tap_index));
      weight.push_back(tap_weight);
    });
    index.resize((row + 1) * tap_count, std::int32_t(index.back()));
    weight.resize((row + 1) * tap_count, 0);
  }
}

Sensors locate(const Observations& observations, const Manifest& manifest,
               std::span<const float> mask) {
  Sensors sensors;
  sensors.output = resolve_outputs(observations, manifest);
  RowPositions positions = resolve_positions(observations, sensors.output, manifest, mask);
  resolve_times(observations, manifest, sensors);
  sensors.position_group = std::move(positions.group);
  sensors.position_group_count = positions.group_count;
  for (Index i = 0; i < observations.rows(); ++i) {
    Index offset = positions.layer[i] * manifest.grid.plane();
    if (observations.is_head[i]) {
      const Output& output = manifest.outputs[sensors.output[i]];
      offset += output.state_offset + sensors.time_index[i] * output.get_snapshot_size();
    }
    for (int tap = 0; tap < Sensors::kTapCount; ++tap) {
      sensors.index.push_back(std::int32_t(offset + positions.taps[i].cell[tap]));
      sensors.weight.push_back(float(positions.taps[i].weight[tap]));
    }
  }
  return sensors;
}

CsrMatrix build_observation_operator(const Observations& observations, const Sensors& sensors,
                                     const Plan& plan, bool has_host_physics) {
  const Manifest& manifest = *plan.manifest;
  if (!has_host_physics && !plan.has_flow()) check_operator_size(observations, sensors, manifest);
  std::vector<std::span<const float>> time_bases;
  for (size_t k = 0; k < manifest.outputs.size(); ++k) time_bases.push_back(plan.get_time_basis(k));
  const Index theta_column = has_host_physics ? observations.rows() : manifest.surrogate_size();
  CsrMatrix matrix;
  for (Index row = 0; row < observations.rows(); ++row) {
    if (!observations.is_head[row]) {
      sensors.for_each_tap(
          row, [&](Index index, float weight) { matrix.add_entry(theta_column + index, weight); });
    } else if (has_host_physics) {
      matrix.add_entry(row, 1);
    } else if (plan.has_flow()) {
      sensors.for_each_tap(row,
                           [&](Index index, float weight) { matrix.add_entry(index, weight); });
    } else {
      const int k = sensors.output[row];
      add_head_entries(matrix, sensors, row, manifest.outputs[k], time_bases[k]);
    }
    matrix.finish_row();
  }
  return matrix;
}

}  // namespace ldps
