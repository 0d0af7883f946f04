// Point location and bilinear interpolation on regular and rectilinear grids.
#include "core/grid_transform.h"
#include "inference/locators.h"

namespace ldps {
namespace {

// In cells from the origin: cell [0, 0] has its center at (½, ½).
struct CellPoint {
  double column, row;
  double column_tolerance, row_tolerance;
};

// The distance in cells from `position` to the extent of `axis`.
double measure_distance_outside(double position, const GridAxis& axis) {
  return std::max({-position, position - double(axis.cell_count), 0.0});
}

struct NeighborPair {
  Index cell[2];
  double weight[2];
};

// Returns the linear interpolation at `position` between the two nearest centers of `axis`.
NeighborPair find_neighbors(double position, const GridAxis& axis, bool extrapolate) {
  if (axis.cell_count == 1) return {{0, 0}, {1, 0}};
  const Index low = std::min(axis.find_cell(position - 0.5), axis.cell_count - 2), high = low + 1;
  double fraction = position - 0.5 - double(low);
  if (!axis.is_uniform()) {
    const double low_size = axis.get_size(low), high_size = axis.get_size(high);
    const double distance_from_edge = (fraction - 0.5) * (fraction < 0.5 ? low_size : high_size);
    fraction = (2 * distance_from_edge + low_size) / (low_size + high_size);
  }
  if (!extrapolate) fraction = std::clamp(fraction, 0.0, 1.0);
  return {{low, high}, {1 - fraction, fraction}};
}

class StructuredLocator : public Locator {
 public:
  explicit StructuredLocator(const Grid& grid) : transform_(grid) {}

  std::optional<Index> find_cell(Position point, Index level) const override {
    const auto [column, row] = transform_.to_cells(point.x, point.y);
    const bool is_inside = column >= 0 && column < double(transform_.columns.cell_count) &&
                           row >= 0 && row < double(transform_.rows.cell_count);
    if (!is_inside || level != 0) return std::nullopt;
    return flatten_index(Index(row), Index(column));
  }

  std::optional<Taps> compute_taps(Position position,
                                   const CellPredicate& is_active) const override {
    CellPoint point = to_cell_point(position);
    const std::optional<Index> cell = snap_to_active_cell(point, is_active);
    if (!cell) return std::nullopt;
    Taps taps = compute_bilinear_taps(point, true),
         clamped_taps = compute_bilinear_taps(point, false);
    bool has_inactive_neighbor = false;
    double sum = 0;
    for (int tap = 0; tap < 4; ++tap) {
      if (!is_active(taps.cell[tap])) {
        has_inactive_neighbor |= taps.weight[tap] != 0;
        taps.cell[tap] = *cell;
        clamped_taps.weight[tap] = 0;
      }
      sum += clamped_taps.weight[tap];
    }
    // Next to inactive cells, average the active ones with clamped weights, since extrapolation
    // weights could sum to 0.
    for (int tap = 0; has_inactive_neighbor && tap < 4; ++tap)
      taps.weight[tap] = clamped_taps.weight[tap] / sum;
    return taps;
  }

  Distance measure_distance(Position point) const override {
    const GridAxis &columns = transform_.columns, &rows = transform_.rows;
    const auto [column, row] = transform_.to_cells(point.x, point.y);
    const double column_distance = measure_distance_outside(column, columns),
                 row_distance = measure_distance_outside(row, rows);
    return {std::hypot(column_distance * columns.get_size(columns.find_cell(column)),
                       row_distance * rows.get_size(rows.find_cell(row))),
            std::hypot(column_distance, row_distance)};
  }

 private:
  Index flatten_index(Index row, Index column) const {
    return row * transform_.columns.cell_count + column;
  }

  CellPoint to_cell_point(Position point) const {
    const auto project_error = [&](double parallel_error, double perpendicular_error,
                                   const GridAxis& axis, double position) {
      const double error = std::abs(transform_.cos_rotation) * parallel_error +
                           std::abs(transform_.sin_rotation) * perpendicular_error;
      return std::clamp(error / axis.get_size(axis.find_cell(position)), kMinRoundingTolerance,
                        kMaxRoundingTolerance);
    };
    const auto [column, row] = transform_.to_cells(point.x, point.y);
    const double x_error = estimate_rounding(point.x), y_error = estimate_rounding(point.y);
    return {column, row, project_error(x_error, y_error, transform_.columns, column),
            project_error(y_error, x_error, transform_.rows, row)};
  }

  // Returns the active cell that contains `point` to within its tolerance, if any. Moves `point`
  // into it.
  std::optional<Index> snap_to_active_cell(CellPoint& point, const CellPredicate& is_active) const {
    const GridAxis &columns = transform_.columns, &rows = transform_.rows;
    if (!(measure_distance_outside(point.column, columns) <= point.column_tolerance &&
          measure_distance_outside(point.row, rows) <= point.row_tolerance))
      return std::nullopt;
    for (const int row_step : {0, -1, 1}) {
      for (const int column_step : {0, -1, 1}) {
        const Index row = rows.find_cell(point.row + row_step * point.row_tolerance);
        const Index column = columns.find_cell(point.column + column_step * point.column_tolerance);
        if (!is_active(flatten_index(row, column))) continue;
        point.row = std::clamp(point.row, double(row), double(row + 1));
        point.column = std::clamp(point.column, double(column), double(column + 1));
        return flatten_index(row, column);
      }
    }
    return std::nullopt;
  }

  Taps compute_bilinear_taps(const CellPoint& point, bool extrapolate) const {
    const NeighborPair horizontal = find_neighbors(point.column, transform_.columns, extrapolate),
                       vertical = find_neighbors(point.row, transform_.rows, extrapolate);
    Taps taps;
    for (int tap = 0; tap < 4; ++tap) {
      taps.cell[tap] = flatten_index(vertical.cell[tap / 2], horizontal.cell[tap % 2]);
      taps.weight[tap] = vertical.weight[tap / 2] * horizontal.weight[tap % 2];
    }
    return taps;
  }

  const GridTransform transform_;
};

}  // namespace

std::unique_ptr<Locator> make_structured_locator(const Grid& grid) {
  return std::make_unique<StructuredLocator>(grid);
}

}  // namespace ldps
