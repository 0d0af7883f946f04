// Point location and interpolation within one layer of a grid.
#pragma once

#include <functional>
#include <optional>

#include "core/mesh.h"

namespace ldps {

// Bounds, in cells, on the distance that counts as rounding of a well's coordinates.
inline constexpr double kMinRoundingTolerance = 1e-3, kMaxRoundingTolerance = 0.1;

// Half a unit in the last decimal of `coordinate`, or its error in single precision if larger.
double estimate_rounding(double coordinate);

struct Taps {
  std::array<Index, 4> cell;  // within one layer
  std::array<double, 4> weight;

  static Taps select_cell(Index cell) { return {{cell, cell, cell, cell}, {1, 0, 0, 0}}; }
};

using CellPredicate = std::function<bool(Index cell)>;

class Locator {
 public:
  virtual ~Locator() = default;

  // Returns the cell that contains `point`, with no tolerance. `level` selects among stacked cells.
  virtual std::optional<Index> find_cell(Position point, Index level) const = 0;

  // Returns no value unless an active cell contains `point`, to within the rounding of its
  // coordinates. No tap refers to an inactive cell, since a zero weight would propagate a NaN.
  virtual std::optional<Taps> compute_taps(Position point,
                                           const CellPredicate& is_active) const = 0;

  struct Distance {
    double length, cells;
  };
  // Returns the distance from `point` to the grid.
  virtual Distance measure_distance(Position point) const = 0;
};

// Bilinear between cell centers, and extrapolated linearly from the outermost ones to the edge.
std::unique_ptr<Locator> make_structured_locator(const Grid& grid);

// Linear between the centers of the point's cell and of two adjacent cells. It refers to `mesh`.
std::unique_ptr<Locator> make_mesh_locator(const Mesh& mesh);

// The result refers to `grid`. Throws if that has no coordinates.
std::unique_ptr<Locator> make_locator(const Grid& grid);

}  // namespace ldps
