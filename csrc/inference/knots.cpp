#include "inference/knots.h"

#include <algorithm>
#include <cmath>

#include "core/linear_algebra.h"

namespace ldps {
namespace {

constexpr int kNeighborCount = 4;
// Added to each knot's variance, since a smooth correlation function gives a singular matrix.
constexpr double kJitter = 1e-4;

double compute_squared_distance(const Point& a, const Point& b) {
  const double x = a[0] - b[0], y = a[1] - b[1], z = a[2] - b[2];
  return x * x + y * y + z * z;
}

struct Neighbor {
  double squared_distance = INFINITY;
  Index knot = 0;
};
using Neighbors = std::array<Neighbor, kNeighborCount>;  // the nearest first

// Returns the knots, and sets each point's nearest ones. Equal points share a knot.
std::vector<Point> select_knots(std::span<const Point> points, Index max_count,
                                std::vector<Neighbors>& neighbors) {
  std::vector<Point> knots;
  size_t farthest = 0;
  while (Index(knots.size()) < max_count && neighbors[farthest][0].squared_distance > 0) {
    const Point knot = points[farthest];
    double max_squared_distance = -1;
    for (size_t i = 0; i < points.size(); ++i) {
      Neighbor candidate{compute_squared_distance(points[i], knot), Index(knots.size())};
      if (candidate.squared_distance < neighbors[i].back().squared_distance) {
        for (Neighbor& neighbor : neighbors[i]) {
          if (candidate.squared_distance < neighbor.squared_distance)
            std::swap(candidate, neighbor);
        }
      }
      if (neighbors[i][0].squared_distance > max_squared_distance) {
        max_squared_distance = neighbors[i][0].squared_distance;
        farthest = i;
      }
    }
    knots.push_back(knot);
  }
  return knots;
}

}  // namespace

double CorrelationFunction::operator()(const Point& a, const Point& b) const {
  const double squared_distance = compute_squared_distance(a, b);
  double sum = 0;
  for (size_t i = 0; i < terms.size(); i += 2) {
    const double length = terms[i];
    if (terms[i + 1] > 0) sum += terms[i + 1] * std::exp(-squared_distance / (2 * length * length));
  }
  return sum;
}

KnotInterpolation interpolate_from_knots(std::span<const Point> points,
                                         const CorrelationFunction& correlation,
                                         Index max_knot_count) {
  std::vector<Neighbors> neighbors(points.size());
  const std::vector<Point> knots = select_knots(points, max_knot_count, neighbors);
  const Index knot_count = Index(knots.size());
  std::vector<double> covariance(knot_count * knot_count);
  for (Index j = 0; j < knot_count; ++j) {
    for (Index k = 0; k <= j; ++k) {
      covariance[j * knot_count + k] = covariance[k * knot_count + j] =
          correlation(knots[j], knots[k]) + kJitter * (j == k);
    }
  }
  std::vector<Index> cluster_sizes(knot_count);
  for (const Neighbors& nearest : neighbors) ++cluster_sizes[nearest[0].knot];

  KnotInterpolation result{knot_count, std::move(covariance), {}, {}, {}};
  std::vector<double> inverse;
  for (size_t i = 0; i < points.size(); ++i) {
    const Neighbors& nearest = neighbors[i];
    const Index count =
        nearest[0].squared_distance == 0 ? 1 : std::min<Index>(kNeighborCount, knot_count);
    std::array<double, kNeighborCount> cross_covariance;
    inverse.clear();
    for (Index j = 0; j < count; ++j) {
      cross_covariance[j] = correlation(points[i], knots[nearest[j].knot]);
      for (Index k = 0; k < count; ++k)
        inverse.push_back(result.knot_covariance[nearest[j].knot * knot_count + nearest[k].knot]);
    }
    invert_positive_definite(inverse, count);
    double residual_variance = 1;
    for (Index j = 0; j < count; ++j) {
      double weight = 0;
      for (Index k = 0; k < count; ++k) weight += inverse[j * count + k] * cross_covariance[k];
      result.weights.add_entry(nearest[j].knot, float(weight));
      residual_variance -= weight * cross_covariance[j];
    }
    result.weights.finish_row();
    result.residual_variance.push_back(std::max(residual_variance, 0.0));
    result.cluster_size.push_back(cluster_sizes[nearest[0].knot]);
  }
  return result;
}

}  // namespace ldps
