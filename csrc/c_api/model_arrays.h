// Converts between a model's flat θ and geometry, and the arrays of ldps.h.
#pragma once

#include <span>
#include <vector>

#include "c_api/ldps.h"
#include "core/manifest.h"

namespace ldps::c_api {

// The number of values of all parameters in one sample.
inline Index count_parameter_values(const Manifest& manifest) {
  return manifest.theta_size() - manifest.grid.cells();
}

// Receives rows of θ for the caller's arrays. A model without parameters writes `log_k` directly.
class ThetaOutput {
 public:
  // `parameters` is (samples, values), or empty to discard them.
  ThetaOutput(const Manifest& manifest, std::span<float> log_k, std::span<float> parameters);

  float* get_data() { return buffer_.empty() ? log_k_.data() : buffer_.data(); }
  // Copies the fields to `log_k`, and the exponentials of the other entries to `parameters`.
  void split() const;

 private:
  const Manifest& manifest_;
  const std::span<float> log_k_, parameters_;
  std::vector<float> buffer_;
};

// Returns θ for each field in `log_k`. If `parameters` is empty, each has its geometric mean.
// Throws unless their values are positive and finite.
std::vector<float> join_theta(const Manifest& manifest, std::span<const float> log_k,
                              std::span<const float> parameters);

int32_t get_grid_kind(const Grid& grid);

// Both fill the caller's arrays, and throw if `grid` lacks that geometry.
void copy_cell_sizes(const Grid& grid, std::span<double> widths, std::span<double> heights);
void copy_cell_centers(const Grid& grid, std::span<double> x, std::span<double> y);

}  // namespace ldps::c_api
