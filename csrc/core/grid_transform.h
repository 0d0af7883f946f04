// The transform from map coordinates to cell coordinates on a structured grid.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "core/manifest.h"

namespace ldps {

// The columns or the rows of a grid. A position along it is in cells: cell i spans [i, i + 1].
class GridAxis {
 public:
  // `sizes` has `cell_count` entries, or is empty if every cell has `uniform_size`.
  GridAxis(Index cell_count, double uniform_size, const std::vector<double>& sizes)
      : cell_count(cell_count), uniform_size_(uniform_size), sizes_(sizes), starts_(sizes.size()) {
    std::exclusive_scan(sizes.begin(), sizes.end(), starts_.begin(), 0.0);
  }

  bool is_uniform() const { return sizes_.empty(); }
  double get_size(Index cell) const { return is_uniform() ? uniform_size_ : sizes_[cell]; }

  // Returns the cell nearest to `position`, or 0 for NaN.
  Index find_cell(double position) const {
    return position > 0 ? Index(std::min(position, double(cell_count - 1))) : 0;
  }

  // Returns the position at `distance` from the first edge. The outermost cells' sizes apply beyond
  // the grid.
  double to_position(double distance) const {
    if (is_uniform()) return distance / uniform_size_;
    const Index cell =
        std::upper_bound(starts_.begin() + 1, starts_.end(), distance) - starts_.begin() - 1;
    return double(cell) + (distance - starts_[cell]) / sizes_[cell];
  }

  const Index cell_count;

 private:
  double uniform_size_;
  std::vector<double> sizes_, starts_;
};

class GridTransform {
 public:
  explicit GridTransform(const Grid& grid)
      : cos_rotation(std::cos(grid.rotation * (std::numbers::pi / 180))),
        sin_rotation(std::sin(grid.rotation * (std::numbers::pi / 180))),
        columns(grid.nx, grid.dx, grid.column_widths),
        rows(grid.ny, grid.dy, grid.row_heights),
        origin_(grid.origin) {}

  // Returns (column, row) in cells from the origin: cell [0, 0] has its center at (½, ½).
  std::array<double, 2> to_cells(double x, double y) const {
    const double east = x - origin_[0];
    const double north = y - origin_[1];
    return {columns.to_position(cos_rotation * east + sin_rotation * north),
            rows.to_position(cos_rotation * north - sin_rotation * east)};
  }

  const double cos_rotation, sin_rotation;
  const GridAxis columns, rows;

 private:
  const std::array<double, 2> origin_;
};

}  // namespace ldps
