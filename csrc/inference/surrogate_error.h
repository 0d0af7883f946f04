// The covariance of the surrogate's error between rows: in time at one position, and in space.
// See docs/explanation/surrogate-error.md.
#pragma once

#include "core/covariance.h"
#include "inference/knots.h"
#include "inference/sensors.h"

namespace ldps {

// `plan` and `sensors` must outlive it.
class SurrogateError {
 public:
  // `row_std` is the error's standard deviation in each row, and 0 in a log_k row.
  SurrogateError(const Plan& plan, const Sensors& sensors, std::vector<double> row_std);

  // Whether, beside each row's independent `noise`, the error is too small for its scale or its
  // correlation in space to matter. A row whose noise is infinite does not count.
  bool is_negligible(std::span<const double> noise) const;

  // Each adds the error to `covariance`. In the first, positions are independent.
  void add_by_position(Covariance& covariance) const;
  void add_with_spatial_correlation(Covariance& covariance) const;

 private:
  using RowGroup = std::vector<Index>;  // the rows of one output at one position and layer

  struct OutputError {
    std::span<const float> time_modes;  // (modes, times), or empty
    Index mode_count;                   // 1 without `time_modes`
    CorrelationFunction correlation;    // in space; without terms, positions are independent
    double layer_distance;
    std::vector<RowGroup> groups{};
  };

  Point get_point(Index row) const;
  double get_mode_value(Index row, Index mode) const;
  void add_group(Covariance& covariance, const RowGroup& rows,
                 std::span<const double> mode_variances) const;

  const Manifest& manifest_;
  const Sensors& sensors_;
  const std::vector<double> row_std_;
  std::vector<OutputError> outputs_;
};

}  // namespace ldps
