// The Gaussian approximation of the posterior that preconditions Hamiltonian Monte Carlo.
//
// Vectors are whitened coordinates u = C₀^(−½) x (coordinates.h), in which the prior is N(0, I).
#pragma once

#include "samplers/map_estimate.h"

namespace ldps {

// N(center, T²), where T scales row k of `axes` by `stds[k]` and leaves the complement unchanged.
struct Metric {
  std::vector<float> center;
  Matrix axes;  // the informed directions: at least one, and orthonormal
  std::vector<float> stds;
  // The largest ratio of the posterior's standard deviation along an axis to `stds`; at least 1.
  double max_std_ratio = 1;
};

// Returns the SVD of the whitened Jacobian A C₀^½.
TruncatedSvd decompose_jacobian(const MapEstimate& estimate);

// Returns the Laplace approximation.
Metric make_laplace_metric(const MapEstimate& estimate);

// Fits a metric to draws of the posterior: the rows of `positions`, and the misfit's gradients
// there. It extends the span of `previous.axes` by the directions in which the gradients leave it.
Metric fit_metric(const Metric& previous, const Matrix& positions, const Matrix& misfit_gradients);

}  // namespace ldps
