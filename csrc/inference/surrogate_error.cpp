#include "inference/surrogate_error.h"

#include <algorithm>
#include <cmath>

#include "core/mesh.h"

namespace ldps {
namespace {

using Doubles = std::vector<double>;

// The least fraction of the error's variance that is independent between a position's rows.
constexpr double kMinIndependentFraction = 1e-4;
// The limit of knots × modes over all outputs. Whitening takes its cube in operations.
constexpr Index kMaxFieldSize = 320, kMinKnotCount = 8;
// The residuals of the positions around one knot are correlated by about this much, so their mean
// has more variance than that of independent errors. Their variance is raised to match it.
constexpr double kResidualCorrelation = 0.15;
// Limits of the error's variance over the noise's: in any row, and in a sum of correlated rows.
constexpr double kMaxNegligibleRowRatio = 0.25, kMaxNegligibleSumRatio = 1.2;
constexpr size_t kProbeCount = 8;  // the positions around which that sum is tested

}  // namespace

SurrogateError::SurrogateError(const Plan& plan, const Sensors& sensors, Doubles row_std)
    : manifest_(*plan.manifest), sensors_(sensors), row_std_(std::move(row_std)) {
  const auto layer_distances = plan.array("error_layer_distance");
  for (size_t k = 0; k < manifest_.outputs.size(); ++k) {
    const auto time_modes = plan.get_error_modes(k);
    const Index mode_count = Index(time_modes.size()) / manifest_.outputs[k].get_time_count();
    outputs_.push_back({time_modes,
                        std::max<Index>(mode_count, 1),
                        {plan.array("error_correlation_" + std::to_string(k))},
                        layer_distances.empty() ? 0 : layer_distances[k]});
  }
  std::vector<Index> group_indices(sensors.position_group_count, -1);
  for (Index row = 0; row < Index(row_std_.size()); ++row) {
    if (!(row_std_[row] > 0)) continue;
    std::vector<RowGroup>& groups = outputs_[sensors.output[row]].groups;
    Index& group_index = group_indices[sensors.position_group[row]];
    if (group_index < 0) {
      group_index = Index(groups.size());
      groups.emplace_back();
    }
    groups[group_index].push_back(row);
  }
}

// Returns the column and the row on a structured grid, or else x and y; then the layer's distance
// from the top one.
Point SurrogateError::get_point(Index row) const {
  const Grid& grid = manifest_.grid;
  const Output& output = manifest_.outputs[sensors_.output[row]];
  Point point{};
  for (Index tap = row * Sensors::kTapCount; tap < (row + 1) * Sensors::kTapCount; ++tap) {
    const Index index = (sensors_.index[tap] - output.state_offset) % output.get_snapshot_size();
    const Index cell = index % output.plane, layer = index / output.plane;
    const Position position = grid.mesh ? grid.mesh->centers[cell]
                                        : Position{double(cell % grid.nx), double(cell / grid.nx)};
    // Relative to the first cell, since the weights' sum is 1 only to single precision.
    const Position origin = grid.mesh ? grid.mesh->centers[0] : Position{};
    point[0] += sensors_.weight[tap] * (position.x - origin.x);
    point[1] += sensors_.weight[tap] * (position.y - origin.y);
    if (sensors_.weight[tap] == 0) continue;
    point[2] = double(layer + (grid.mesh ? grid.mesh->get_level(cell) : 0)) *
               outputs_[sensors_.output[row]].layer_distance;
  }
  return point;
}

// Returns the value of a temporal mode at the time of `row`.
double SurrogateError::get_mode_value(Index row, Index mode) const {
  const auto modes = outputs_[sensors_.output[row]].time_modes;
  if (modes.empty()) return 1;
  const Index time_count = manifest_.outputs[sensors_.output[row]].get_time_count();
  const float* values = &modes[mode * time_count + sensors_.time_index[row]];
  const double weight = sensors_.time_weight[row];
  return weight == 0 ? values[0] : values[0] + weight * (values[1] - values[0]);
}

bool SurrogateError::is_negligible(std::span<const double> noise) const {
  for (const OutputError& output : outputs_) {
    Doubles ratio_sums;
    for (const RowGroup& rows : output.groups) {
      double& sum = ratio_sums.emplace_back();
      for (const Index row : rows) {
        const double ratio = std::pow(row_std_[row] / noise[row], 2);
        if (ratio > kMaxNegligibleRowRatio) return false;
        sum += ratio;
      }
      if (sum > kMaxNegligibleSumRatio) return false;
    }
    if (output.correlation.terms.empty()) continue;
    std::vector<Point> points;
    for (const RowGroup& rows : output.groups) points.push_back(get_point(rows[0]));
    for (size_t probe = 0; probe < points.size(); probe += points.size() / kProbeCount + 1) {
      double sum = 0;
      for (size_t i = 0; i < points.size(); ++i) {
        sum += ratio_sums[i] * output.correlation(points[probe], points[i]);
        if (sum > kMaxNegligibleSumRatio) return false;
      }
    }
  }
  return true;
}

// Adds one normal variable for each mode, which `rows` share, and the independent error that the
// modes leave.
void SurrogateError::add_group(Covariance& covariance, const RowGroup& rows,
                               std::span<const double> mode_variances) const {
  const size_t first_factor = covariance.factors.size();
  const bool is_shared = rows.size() > 1;
  if (is_shared) covariance.factors.resize(first_factor + mode_variances.size(), {rows, {}});
  for (const Index row : rows) {
    double independent_fraction = 1, mode_fraction = 0;
    for (size_t mode = 0; mode < mode_variances.size(); ++mode) {
      const double value = get_mode_value(row, Index(mode)),
                   loading = value * std::sqrt(mode_variances[mode]);
      independent_fraction -= value * value;
      mode_fraction += loading * loading;
      if (is_shared)
        covariance.factors[first_factor + mode].values.push_back(row_std_[row] * loading);
    }
    const double fraction =
        std::max(independent_fraction + (is_shared ? 0 : mode_fraction), kMinIndependentFraction);
    covariance.row_std[row] =
        std::hypot(covariance.row_std[row], row_std_[row] * std::sqrt(fraction));
  }
}

void SurrogateError::add_by_position(Covariance& covariance) const {
  for (const OutputError& output : outputs_) {
    const Doubles mode_variances(output.mode_count, 1);
    for (const RowGroup& rows : output.groups) {
      const bool has_modes = !output.time_modes.empty() && rows.size() > 1;
      add_group(covariance, rows, has_modes ? mode_variances : std::span<const double>());
    }
  }
}

void SurrogateError::add_with_spatial_correlation(Covariance& covariance) const {
  const auto is_spatial = [](const OutputError& output) {
    return !output.correlation.terms.empty() && output.groups.size() > 1;
  };
  // An output's variables are `mode_count` copies of its knots, from `first_column` on.
  struct FieldPart {
    KnotInterpolation interpolation{};
    Index first_column = 0, mode_count = 0;
  };
  std::vector<FieldPart> parts(outputs_.size());
  std::vector<Index> group_indices(row_std_.size());
  const Index max_size =
      kMaxFieldSize / std::max<Index>(std::ranges::count_if(outputs_, is_spatial), 1);
  auto field = std::make_shared<Covariance::Field>();

  for (size_t k = 0; k < outputs_.size(); ++k) {
    const OutputError& output = outputs_[k];
    auto& [interpolation, first_column, mode_count] = parts[k];
    if (is_spatial(output)) {
      std::vector<Point> points;
      for (const RowGroup& rows : output.groups) points.push_back(get_point(rows[0]));
      // With many positions, only the leading modes are interpolated.
      mode_count = std::clamp<Index>(max_size / Index(points.size()), 1, output.mode_count);
      interpolation = interpolate_from_knots(points, output.correlation,
                                             std::max(max_size / mode_count, kMinKnotCount));
      first_column = field->size;
      field->size += mode_count * interpolation.knot_count;
    }
    for (size_t i = 0; i < output.groups.size(); ++i) {
      Doubles mode_variances(output.mode_count, 1);
      for (Index mode = 0; mode < output.mode_count && is_spatial(output); ++mode) {
        mode_variances[mode] =
            (mode < mode_count ? interpolation.residual_variance[i] : 1) *
            (1 + kResidualCorrelation * double(interpolation.cluster_size[i] - 1));
      }
      add_group(covariance, output.groups[i], mode_variances);
      for (const Index row : output.groups[i]) group_indices[row] = Index(i);
    }
  }
  if (!field->size) return;

  field->covariance.resize(field->size * field->size);
  for (const auto& [interpolation, first_column, mode_count] : parts) {
    const Index knot_count = interpolation.knot_count;
    for (Index i = 0; i < mode_count * knot_count; ++i) {
      const Index knot = i % knot_count;
      std::copy_n(&interpolation.knot_covariance[knot * knot_count], knot_count,
                  &field->covariance[(first_column + i) * field->size + first_column + i - knot]);
    }
  }
  for (Index row = 0; row < Index(row_std_.size()); ++row) {
    const auto& [interpolation, first_column, mode_count] = parts[sensors_.output[row]];
    const CsrMatrix& weights = interpolation.weights;
    for (Index mode = 0; mode < mode_count && row_std_[row] > 0; ++mode) {
      const double loading = row_std_[row] * get_mode_value(row, mode);
      const Index point = group_indices[row];
      for (Index i = weights.row_offsets[point]; i < weights.row_offsets[point + 1]; ++i) {
        field->loadings.add_entry(
            first_column + mode * interpolation.knot_count + weights.columns[i],
            float(loading * weights.values[i]));
      }
    }
    field->loadings.finish_row();
  }
  covariance.field = std::move(field);
}

}  // namespace ldps
