// The residual's Jacobian at one latent, compressed to the directions that the data inform. Its
// cost in network passes grows with their number, not with the number of rows.
// See docs/explanation/method.md.
#pragma once

#include "core/linear_algebra.h"
#include "samplers/coordinates.h"
#include "samplers/sampler.h"

namespace ldps {

// The full Jacobian is about row_basisᵀ · jacobian.
struct Linearization {
  Matrix jacobian;   // A: (rank, coordinates)
  Matrix row_basis;  // B: (rank, readings), with orthonormal rows
};

// Linearises at successive points, and chooses each method from the previous result.
class Linearizer {
 public:
  Linearizer(Backend& backend, const Plan& plan, const GaussianFit& prior,
             ProgressCallback check_cancellation)
      : backend_(backend), plan_(plan), prior_(prior), check_cancellation_(check_cancellation) {}

  // `point` is in the prior's coordinates. The result omits a squared signal-to-noise ratio of
  // about `max_discarded_signal`, or more if the range finder reaches `max_rank`. It is empty if a
  // derivative is not finite.
  std::optional<Linearization> linearize(const ObservationModel& observation_model,
                                         std::span<const float> point, double max_discarded_signal,
                                         Index max_rank);

  double gradient_count = 0;  // of all calls; a forward pass, a VJP or a JVP counts as ½

 private:
  Backend& backend_;
  const Plan& plan_;
  const GaussianFit& prior_;
  const ProgressCallback check_cancellation_;
  Index previous_rank_ = 0;
};

}  // namespace ldps
