// A noise model whitens residuals: it applies W, where WᵀW is the inverse of their covariance.
#pragma once

#include "backends/backend.h"
#include "core/covariance.h"

namespace ldps {

// One instance per stream. In both methods `out` may alias the input.
class NoiseModel {
 public:
  virtual ~NoiseModel() = default;

  virtual void whiten(const Tensor& out, const Tensor& residual) const = 0;  // out = W residual
  virtual void whiten_transposed(const Tensor& out, const Tensor& cotangent) const = 0;  // Wᵀ
};

// Uploads a noise model for tensors of `batch_size` rows to `stream`, with W multiplied by `scale`.
// The streams that one factory receives must belong to one backend.
using NoiseModelFactory =
    std::function<std::unique_ptr<NoiseModel>(Stream& stream, int batch_size, float scale)>;

// Independent errors: W = diag(inverse_sigma). An entry of 0 excludes its observation.
NoiseModelFactory make_diagonal_noise(std::span<const float> inverse_sigma);

// Applies `whitening` in fp32, with the cheapest model that its structure allows.
NoiseModelFactory make_noise(std::shared_ptr<const Whitening> whitening);

}  // namespace ldps
