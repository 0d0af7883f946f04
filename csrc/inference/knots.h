// A random field at many points, interpolated from its values at a few of them, the knots.
// See docs/explanation/surrogate-error.md.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "core/csr_matrix.h"

namespace ldps {

using Point = std::array<double, 3>;

// The correlation Σ weight · exp(−r² / (2 length²)) of two different points at the distance r. The
// rest of a point's unit variance, the nugget, is its own.
struct CorrelationFunction {
  std::span<const float> terms;  // (terms, 2): length and weight

  double operator()(const Point& a, const Point& b) const;
};

// The field at point i is Σ weights[i, k] · knot k, plus a residual.
struct KnotInterpolation {
  Index knot_count;
  std::vector<double> knot_covariance;  // (knots, knots), positive definite
  CsrMatrix weights;                    // (points, knots)
  std::vector<double> residual_variance;
  std::vector<Index> cluster_size;  // of each point: the points that have the same nearest knot
};

// Selects at most `max_knot_count` of `points` by farthest-point sampling, and interpolates every
// other point from its nearest knots by simple kriging. It takes points × knots operations.
KnotInterpolation interpolate_from_knots(std::span<const Point> points,
                                         const CorrelationFunction& correlation,
                                         Index max_knot_count);

}  // namespace ldps
