#include "c_api/model_arrays.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/grid_transform.h"
#include "core/mesh.h"
#include "core/text.h"

namespace ldps::c_api {
namespace {

// Returns the distance of each cell's center from the first edge of `axis`.
std::vector<double> compute_center_distances(const GridAxis& axis) {
  std::vector<double> distances;
  double edge = 0;
  for (Index i = 0; i < axis.cell_count; edge += axis.get_size(i++))
    distances.push_back(edge + axis.get_size(i) / 2);
  return distances;
}

}  // namespace

ThetaOutput::ThetaOutput(const Manifest& manifest, std::span<float> log_k,
                         std::span<float> parameters)
    : manifest_(manifest), log_k_(log_k), parameters_(parameters) {
  if (!manifest.parameters.empty())
    buffer_.resize(log_k.size() / manifest.grid.cells() * manifest.theta_size());
}

void ThetaOutput::split() const {
  const Index cell_count = manifest_.grid.cells(), value_count = count_parameter_values(manifest_);
  for (Index sample = 0; sample < Index(buffer_.size()) / manifest_.theta_size(); ++sample) {
    const float* theta = &buffer_[sample * manifest_.theta_size()];
    std::copy_n(theta, cell_count, &log_k_[sample * cell_count]);
    for (Index i = 0; i < value_count && !parameters_.empty(); ++i)
      parameters_[sample * value_count + i] = float(std::exp(double(theta[cell_count + i])));
  }
}

std::vector<float> join_theta(const Manifest& manifest, std::span<const float> log_k,
                              std::span<const float> parameters) {
  const Index cell_count = manifest.grid.cells(), sample_count = Index(log_k.size()) / cell_count;
  std::vector<float> theta;
  theta.reserve(sample_count * manifest.theta_size());
  for (Index sample = 0, index = 0; sample < sample_count; ++sample) {
    const auto field = log_k.subspan(sample * cell_count, cell_count);
    theta.insert(theta.end(), field.begin(), field.end());
    for (const Parameter& parameter : manifest.parameters) {
      for (Index i = 0; i < parameter.size; ++i, ++index) {
        const double value = parameters.empty() ? parameter.geometric_mean : parameters[index];
        if (!(value > 0 && std::isfinite(value))) {
          throw Error(Cause::input, "parameters[" + std::to_string(index) + "], a value of '" +
                                        parameter.name + "', is " + format_number(value, 6) +
                                        "; it must be positive and finite");
        }
        theta.push_back(float(std::log(value)));
      }
    }
  }
  return theta;
}

int32_t get_grid_kind(const Grid& grid) {
  if (grid.mesh) return LDPS_GRID_UNSTRUCTURED;
  const bool is_regular = grid.column_widths.empty() && grid.row_heights.empty();
  return is_regular ? LDPS_GRID_REGULAR : LDPS_GRID_RECTILINEAR;
}

void copy_cell_sizes(const Grid& grid, std::span<double> widths, std::span<double> heights) {
  require(!grid.mesh, Cause::input,
          "an unstructured grid has no columns or rows: use ldps_get_cell_centers");
  const GridTransform transform(grid);
  for (Index i = 0; i < grid.nx; ++i) widths[i] = transform.columns.get_size(i);
  for (Index i = 0; i < grid.ny; ++i) heights[i] = transform.rows.get_size(i);
}

void copy_cell_centers(const Grid& grid, std::span<double> x, std::span<double> y) {
  if (grid.mesh) {
    require(grid.mesh->has_coordinates(), Cause::input,
            "the grid has no coordinates: locate wells by wells.cell");
    std::ranges::transform(grid.mesh->centers, x.begin(), &Position::x);
    std::ranges::transform(grid.mesh->centers, y.begin(), &Position::y);
    return;
  }
  const GridTransform transform(grid);
  const std::vector<double> column_distances = compute_center_distances(transform.columns);
  Index cell = 0;
  for (const double v : compute_center_distances(transform.rows)) {
    for (const double u : column_distances) {
      x[cell] = grid.origin[0] + transform.cos_rotation * u - transform.sin_rotation * v;
      y[cell++] = grid.origin[1] + transform.sin_rotation * u + transform.cos_rotation * v;
    }
  }
}

}  // namespace ldps::c_api
