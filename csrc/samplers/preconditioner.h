// (C⁻¹ + AᵀA)⁻¹ for a diagonal covariance C and a low-rank Jacobian A, which all samples share.
#pragma once

#include "core/linear_algebra.h"
#include "samplers/coordinates.h"

namespace ldps {

// The Gaussian fit after observing every coordinate with precision τ: C = (C₀⁻¹ + τ I)⁻¹.
struct NoiseLevel {
  double tau;
  Tensor precision, covariance;  // C⁻¹ and C
  Tensor jacobian;               // A
  Tensor gain;                   // (I + A C Aᵀ)⁻¹
  double log_determinant;        // of I + A C Aᵀ
  double signal_variance;        // the trace of A C Aᵀ
};

// Holds what the noise levels of one Jacobian share. Its arguments must outlive it.
class NoiseLevelFactory {
 public:
  NoiseLevelFactory(Stream& stream, const GaussianFit& prior, const Matrix& host_jacobian);
  // Uploads the level's tensors to `stream`. Several threads may call it.
  NoiseLevel make_level(Stream& stream, double tau) const;

 private:
  const GaussianFit& prior_;
  const Matrix& host_jacobian_;
  const Tensor jacobian_;
  // The trailing coordinates share one variance, so their part of A Aᵀ serves every level.
  const std::vector<double> trailing_gram_;
};

// Returns the level τ = 0.
inline NoiseLevel make_prior_level(Stream& stream, const GaussianFit& prior,
                                   const Matrix& host_jacobian) {
  return NoiseLevelFactory(stream, prior, host_jacobian).make_level(stream, 0);
}

class Preconditioner {
 public:
  Preconditioner(Stream& stream, int batch, const NoiseLevel& level);
  // out = (C⁻¹ + AᵀA)⁻¹ x. `out` may alias `x`.
  void apply(const NoiseLevel& level, const Tensor& out, const Tensor& x) const;

 private:
  Stream& stream_;
  Tensor y_;           // gain · A C x
  Tensor a_out_;       // A · out
  Tensor correction_;  // the correction to y in the refinement pass
  Tensor update_;      // C Aᵀ y
};

}  // namespace ldps
