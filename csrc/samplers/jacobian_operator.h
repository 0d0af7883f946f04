// Products with M = J C₀^½, where J is the residual's Jacobian at one point and C₀ the prior's
// covariance. A singular value of M is the signal-to-noise ratio of a direction.
#pragma once

#include "core/linear_algebra.h"
#include "samplers/coordinates.h"
#include "samplers/sampler.h"

namespace ldps {

// Each row of an argument gives a row of the result. Rows are distributed over the backend's
// streams, each of which runs the forward pass once.
class JacobianOperator {
 public:
  struct NonFiniteProduct {};  // thrown by the products

  JacobianOperator(Backend& backend, const Plan& plan, const ObservationModel& observation_model,
                   const GaussianFit& prior, std::span<const float> point,
                   const ProgressCallback& check_cancellation);

  // Without a JVP, `multiply` uses finite differences, which are accurate to a few percent.
  bool has_jvp();
  Matrix multiply(const Matrix& directions);             // M v
  Matrix multiply_transposed(const Matrix& cotangents);  // Mᵀ u
  // Returns standard normal directions, which differ in each call.
  Matrix draw_directions(Index count);

  const GaussianFit& prior;
  const Index row_count;
  double gradient_count = 0.5;

 private:
  struct StreamState;
  using Task = std::function<void(StreamState&, Index first, Index count)>;

  void run_task(Index count, Task task);
  Matrix compute_products(const Matrix& inputs, Index output_size,
                          const Tensor& (StreamState::*compute)(const float*, Index));

  Task task_;
  BatchRunner runner_;
  std::uint64_t draw_count_ = 0;
};

}  // namespace ldps
