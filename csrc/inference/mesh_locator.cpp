// Point location and linear interpolation on unstructured grids.
#include <utility>

#include "inference/box_tree.h"
#include "inference/locators.h"

namespace ldps {
namespace {

using Polygon = std::span<const Position>;

constexpr size_t kMaxNeighbors = 24;  // the nearest, since the search over pairs is quadratic
// The limit of Σ |weight|, by which extrapolation amplifies errors. The corner of a square gives 3.
constexpr double kMaxAmplification = 10;

Position operator-(Position a, Position b) { return {a.x - b.x, a.y - b.y}; }
double compute_dot(Position a, Position b) { return a.x * b.x + a.y * b.y; }
double compute_cross(Position a, Position b) { return a.x * b.y - a.y * b.x; }
double compute_length(Position a) { return std::sqrt(compute_dot(a, a)); }

// The even-odd rule. A point on an edge that two polygons share is in one of them.
bool contains_point(Polygon polygon, Position point) {
  bool is_inside = false;
  Position previous = polygon.back() - point;
  for (const Position& vertex : polygon) {
    const Position end = vertex - point, start = std::exchange(previous, end);
    if ((start.y > 0) == (end.y > 0)) continue;
    // Both polygons of an edge evaluate the same expression, so they round alike.
    const auto [low, high] = end.y > 0 ? std::pair(start, end) : std::pair(end, start);
    is_inside ^= compute_cross(low, high) > 0;
  }
  return is_inside;
}

double measure_boundary_distance(Polygon polygon, Position point) {
  double squared_distance = INFINITY;
  Position previous = polygon.back();
  for (const Position& vertex : polygon) {
    const Position edge = std::exchange(previous, vertex) - vertex, offset = point - vertex;
    const double projection = compute_dot(offset, edge);
    const double fraction =
        projection > 0 ? std::min(projection / compute_dot(edge, edge), 1.0) : 0;
    const Position gap = offset - Position{fraction * edge.x, fraction * edge.y};
    squared_distance = std::min(squared_distance, compute_dot(gap, gap));
  }
  return std::sqrt(squared_distance);
}

// Returns 4 · area / perimeter, which is the side of a square.
double measure_cell_size(Polygon polygon) {
  double double_area = 0, perimeter = 0;
  Position previous = polygon.back() - polygon[0];
  for (const Position& vertex : polygon) {
    const Position end = vertex - polygon[0], start = std::exchange(previous, end);
    double_area += compute_cross(start, end);
    perimeter += compute_length(end - start);
  }
  return perimeter > 0 ? 2 * std::abs(double_area) / perimeter : 0;
}

// Returns whether a vertex of `a` is within `tolerance` of the boundary of `b`.
bool has_vertex_on_boundary(Polygon a, Polygon b, double tolerance) {
  return std::ranges::any_of(
      a, [&](Position vertex) { return measure_boundary_distance(b, vertex) <= tolerance; });
}

struct Neighbor {
  Index cell;
  Position offset;  // of its center from the center of the point's cell
  double distance;  // of its center from the point
};

// Returns the weights on `cell` and two of `neighbors` that are exact for a linear field at
// `offset` from the cell's center, and have the least Σ |weight| · distance³. With squares that
// would be the Delaunay triangle; cubes resolve its ties in favor of cells that share an edge.
std::optional<Taps> interpolate_in_triangle(Index cell, Position offset,
                                            std::span<const Neighbor> neighbors) {
  const auto cube = [](double x) { return x * x * x; };
  const double center_cost = cube(compute_length(offset));
  std::optional<Taps> best_taps;
  double best_cost = INFINITY;
  for (size_t j = 1; j < neighbors.size(); ++j) {
    for (const Neighbor& a : neighbors.first(j)) {
      const Neighbor& b = neighbors[j];
      const double determinant = compute_cross(a.offset, b.offset);
      // Collinear centers have a determinant of 0, up to the rounding of their coordinates.
      if (std::abs(determinant) <=
          kMinRoundingTolerance * std::abs(compute_dot(a.offset, b.offset)))
        continue;
      const double a_weight = compute_cross(offset, b.offset) / determinant,
                   b_weight = compute_cross(a.offset, offset) / determinant,
                   center_weight = 1 - a_weight - b_weight;
      const double cost = std::abs(center_weight) * center_cost +
                          std::abs(a_weight) * cube(a.distance) +
                          std::abs(b_weight) * cube(b.distance);
      const double amplification =
          std::abs(center_weight) + std::abs(a_weight) + std::abs(b_weight);
      if (!(cost < best_cost && amplification <= kMaxAmplification)) continue;
      best_cost = cost;
      best_taps = {{cell, a.cell, b.cell, cell}, {center_weight, a_weight, b_weight, 0}};
    }
  }
  return best_taps;
}

// For a strip one cell wide: linear along the line to the nearest neighbor, and constant across it.
std::optional<Taps> interpolate_on_line(Index cell, Position offset,
                                        std::span<const Neighbor> neighbors) {
  if (neighbors.empty()) return std::nullopt;
  const Neighbor& nearest = neighbors[0];
  const double weight =
      compute_dot(offset, nearest.offset) / compute_dot(nearest.offset, nearest.offset);
  if (!(std::abs(weight) + std::abs(1 - weight) <= kMaxAmplification)) return std::nullopt;
  return Taps{{cell, nearest.cell, cell, cell}, {1 - weight, weight, 0, 0}};
}

class MeshLocator : public Locator {
 public:
  explicit MeshLocator(const Mesh& mesh)
      : mesh_(mesh), cell_sizes_(measure_cell_sizes()), boxes_(compute_boxes()), tree_(boxes_) {}

  std::optional<Index> find_cell(Position point, Index level) const override {
    std::optional<Index> result;
    tree_.for_each_intersection({point, point}, [&](Index cell) {
      if (mesh_.get_level(cell) == level && contains_point(mesh_.get_polygon(cell), point))
        result = std::min(result.value_or(cell), cell);
    });
    return result;
  }

  std::optional<Taps> compute_taps(Position point, const CellPredicate& is_active) const override {
    const std::optional<Index> cell = find_active_cell(point, is_active);
    if (!cell) return std::nullopt;
    const Position offset = point - mesh_.centers[*cell];
    const std::vector<Neighbor> neighbors = list_neighbors(*cell, point, is_active);
    if (const auto taps = interpolate_in_triangle(*cell, offset, neighbors)) return taps;
    return interpolate_on_line(*cell, offset, neighbors).value_or(Taps::select_cell(*cell));
  }

  // Visits every cell, which suits error messages only.
  Distance measure_distance(Position point) const override {
    Distance nearest{INFINITY, INFINITY};
    for (Index cell = 0; cell < Index(cell_sizes_.size()); ++cell) {
      const double length = measure_cell_distance(cell, point);
      if (length < nearest.length) nearest = {length, length / cell_sizes_[cell]};
    }
    return nearest;
  }

 private:
  std::vector<double> measure_cell_sizes() const {
    std::vector<double> sizes(mesh_.centers.size());
    for (size_t cell = 0; cell < sizes.size(); ++cell)
      sizes[cell] = measure_cell_size(mesh_.get_polygon(cell));
    return sizes;
  }

  // Returns each cell's bounding box, enlarged by the least tolerance.
  std::vector<BoundingBox> compute_boxes() const {
    std::vector<BoundingBox> boxes(cell_sizes_.size());
    for (size_t cell = 0; cell < boxes.size(); ++cell) {
      for (const Position& vertex : mesh_.get_polygon(cell)) boxes[cell].include({vertex, vertex});
      boxes[cell] = boxes[cell].add_margin(kMinRoundingTolerance * cell_sizes_[cell]);
    }
    return boxes;
  }

  double measure_cell_distance(Index cell, Position point) const {
    const Polygon polygon = mesh_.get_polygon(cell);
    return contains_point(polygon, point) ? 0 : measure_boundary_distance(polygon, point);
  }

  // Returns the nearest active cell that contains `point` to within its rounding.
  std::optional<Index> find_active_cell(Position point, const CellPredicate& is_active) const {
    std::optional<std::pair<double, Index>> nearest;
    const double rounding = std::hypot(estimate_rounding(point.x), estimate_rounding(point.y));
    const auto visit_cell = [&](Index cell) {
      if (!is_active(cell)) return;
      const std::pair candidate(measure_cell_distance(cell, point), cell);
      const double tolerance = std::clamp(rounding, kMinRoundingTolerance * cell_sizes_[cell],
                                          kMaxRoundingTolerance * cell_sizes_[cell]);
      if (candidate.first <= tolerance) nearest = std::min(nearest.value_or(candidate), candidate);
    };
    const BoundingBox query{point, point};
    tree_.for_each_intersection(query, visit_cell);
    // The rounding can span many cells, so it is searched only if the point is in none.
    if (!nearest) tree_.for_each_intersection(query.add_margin(rounding), visit_cell);
    return nearest ? std::optional(nearest->second) : std::nullopt;
  }

  // Returns the active cells that touch `cell`, nearest to `point` first. Adjacency is geometric,
  // since a refined grid's cells need not share vertex indices.
  std::vector<Neighbor> list_neighbors(Index cell, Position point,
                                       const CellPredicate& is_active) const {
    const Polygon polygon = mesh_.get_polygon(cell);
    std::vector<Neighbor> neighbors;
    tree_.for_each_intersection(boxes_[cell], [&](Index other) {
      if (other == cell || !is_active(other)) return;
      const Polygon other_polygon = mesh_.get_polygon(other);
      const double tolerance =
          kMinRoundingTolerance * std::min(cell_sizes_[cell], cell_sizes_[other]);
      if (!has_vertex_on_boundary(other_polygon, polygon, tolerance) &&
          !has_vertex_on_boundary(polygon, other_polygon, tolerance))
        return;
      const Position center = mesh_.centers[other];
      neighbors.push_back({other, center - mesh_.centers[cell], compute_length(center - point)});
    });
    std::ranges::sort(neighbors, {}, [](const Neighbor& neighbor) {
      return std::pair(neighbor.distance, neighbor.cell);
    });
    neighbors.resize(std::min(neighbors.size(), kMaxNeighbors));
    return neighbors;
  }

  const Mesh& mesh_;
  const std::vector<double> cell_sizes_;
  const std::vector<BoundingBox> boxes_;
  const BoxTree tree_;
};

}  // namespace

std::unique_ptr<Locator> make_mesh_locator(const Mesh& mesh) {
  return std::make_unique<MeshLocator>(mesh);
}

}  // namespace ldps
