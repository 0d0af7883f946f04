#include "inference/row_groups.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "core/text.h"
#include "inference/outliers.h"

namespace ldps {
namespace {

using Rows = std::vector<Index>;

constexpr size_t kMaxNamedGroups = 3;
constexpr size_t kMinSeriesLength = 3;
constexpr double kValueTolerance = 1e-6;  // relative; covers the rounding of single precision

// Groups the rows for which `is_selected` is true by `get_key`.
template <class Predicate, class KeyFunction>
auto group_rows(Index row_count, const Predicate& is_selected, const KeyFunction& get_key) {
  std::map<decltype(get_key(Index())), Rows> groups;
  for (Index row = 0; row < row_count; ++row) {
    if (is_selected(row)) groups[get_key(row)].push_back(row);
  }
  return groups;
}

// Returns the excluded ones of `rows` if they are more than half, and otherwise no rows.
Rows find_excluded_majority(const ErrorModel& errors, const Rows& rows) {
  Rows excluded = rows;
  std::erase_if(excluded, [&](Index row) { return !errors.is_excluded(row); });
  return 2 * excluded.size() > rows.size() ? excluded : Rows();
}

std::string format_fraction(const Rows& subset, const Rows& rows) {
  return format_thousands(Index(subset.size())) + " of " + format_thousands(Index(rows.size()));
}

std::string join_descriptions(std::vector<std::string> parts) {
  if (parts.size() > kMaxNamedGroups) {
    parts[kMaxNamedGroups] =
        "and " + format_thousands(Index(parts.size() - kMaxNamedGroups)) + " more";
    parts.resize(kMaxNamedGroups + 1);
  }
  return join_strings(parts, "; ");
}

// Returns the lowest and the highest of `rows` if no one value is within `deviations` standard
// deviations of each. That holds the false alarm rate for any correlation of the errors.
std::optional<std::pair<Index, Index>> find_disjoint_pair(const Observations& observations,
                                                          const Rows& rows, double deviations) {
  const bool is_bias_shared = std::ranges::all_of(rows, [&](Index row) {
    return observations.labels.names[row] == observations.labels.names[rows[0]] &&
           observations.bias_sigma[row] == observations.bias_sigma[rows[0]];
  });
  const auto get_radius = [&](Index row) {
    const double bias_sigma = is_bias_shared ? 0 : observations.bias_sigma[row];
    return deviations * std::hypot(observations.sigma[row], bias_sigma) +
           kValueTolerance * std::abs(observations.value[row]);
  };
  const auto get_upper_bound = [&](Index row) { return observations.value[row] + get_radius(row); };
  const auto get_lower_bound = [&](Index row) { return observations.value[row] - get_radius(row); };
  const Index lowest = std::ranges::min(rows, {}, get_upper_bound),
              highest = std::ranges::max(rows, {}, get_lower_bound);
  if (get_lower_bound(highest) <= get_upper_bound(lowest)) return {};
  return std::pair(lowest, highest);
}

}  // namespace

std::optional<Warning> find_excluded_output(const Likelihood& likelihood, const Manifest& manifest,
                                            std::span<const float> predicted) {
  const Observations& observations = likelihood.observations();
  const auto rows_by_output = group_rows(
      observations.rows(), [&](Index row) { return observations.is_head[row]; },
      [&](Index row) { return likelihood.get_sensors().output[row]; });
  for (const auto& [output, rows] : rows_by_output) {
    const Rows excluded = find_excluded_majority(likelihood.get_error_model(), rows);
    if (excluded.empty()) continue;
    std::vector<std::string> parts;
    for (const Index row : excluded)
      parts.push_back(describe_reading(observations, row, "the fit to the rest", predicted[row]));
    return Warning{"prior_conflict",
                   "the model's prior and the other data contradict " +
                       format_fraction(excluded, rows) + " readings of the output " +
                       manifest.outputs[output].name + ": " + join_descriptions(parts) +
                       ". Check that they have the units, the sign and the datum of that output",
                   excluded};
  }
  return {};
}

std::string describe_excluded_series(const Likelihood& likelihood) {
  const Observations& observations = likelihood.observations();
  const auto rows_by_position = group_rows(
      observations.rows(), [&](Index row) { return observations.is_head[row]; },
      [&](Index row) { return likelihood.get_sensors().position_group[row]; });
  std::vector<std::string> parts;
  for (const auto& [position, rows] : rows_by_position) {
    const Rows excluded = find_excluded_majority(likelihood.get_error_model(), rows);
    if (excluded.size() >= kMinSeriesLength)
      parts.push_back(format_fraction(excluded, rows) + " at " + observations.labels[excluded[0]]);
  }
  if (parts.empty()) return "";
  return ". They include most readings of a well (" + join_descriptions(parts) +
         "): check its datum and position, or give it a bias_sigma";
}

std::optional<Warning> find_conflicting_readings(const Likelihood& likelihood) {
  const Observations& observations = likelihood.observations();
  const Sensors& sensors = likelihood.get_sensors();
  if (sensors.position_group_count == observations.rows()) return {};
  const auto groups = group_rows(
      observations.rows(),
      [&](Index row) { return !likelihood.get_error_model().is_excluded(row); },
      [&](Index row) {
        return std::tuple(sensors.position_group[row], sensors.time_index[row],
                          sensors.time_weight[row]);
      });
  const double deviations = get_outlier_threshold(observations.rows());
  std::vector<std::string> parts;
  Rows conflicting_rows;
  for (const auto& [key, rows] : groups) {
    const auto pair = find_disjoint_pair(observations, rows, deviations);
    if (!pair) continue;
    const auto [lowest, highest] = *pair;
    const std::vector<Index>& lines = observations.labels.lines;
    const std::string source = format_row_label(lowest, "", lines.empty() ? 0 : lines[lowest]);
    parts.push_back(describe_reading(observations, highest, source, observations.value[lowest]));
    conflicting_rows.insert(conflicting_rows.end(), {lowest, highest});
  }
  if (parts.empty()) return {};
  std::ranges::sort(conflicting_rows);
  return Warning{"conflicting_readings",
                 "readings for which the model has one value differ by far more than their sigma, "
                 "and all were fitted: " +
                     join_descriptions(parts) + ". Check their values, times and sigma",
                 conflicting_rows};
}

}  // namespace ldps
