// The latent in the principal axes of the prior's Gaussian fit, where every covariance that the
// sampler uses is diagonal. The first `rank` coordinates are the leading components; the rest are
// the latent with those removed.
#pragma once

#include "backends/backend.h"

namespace ldps {

// A prior that is a mixture has a fit for each of its families.
struct GaussianFit {
  GaussianFit(Stream& stream, const Plan& plan, Index family);

  Index rank, latent, size;     // leading component count, latent size, and their sum
  std::vector<float> variance;  // of each coordinate
  double total_variance;
  Tensor mean, basis;
  bool exact;  // the family is this Gaussian, and needs no denoiser
};

class Coordinates {
 public:
  Coordinates(Stream& stream, const GaussianFit& prior, int batch)
      : prior(prior),
        stream_(stream),
        batch_(batch),
        latent_(stream.allocate_tensor(batch, prior.latent)) {}

  Tensor allocate() const { return stream_.allocate_tensor(batch_, prior.size); }

  // Convert between coordinates and latent directions; each is the other's adjoint.
  const Tensor& to_direction(const Tensor& x) const;
  void from_direction(const Tensor& x, const Tensor& direction) const;
  // Returns scale · (mean + direction), in the buffer that `to_direction` also uses.
  const Tensor& to_latent(const Tensor& x, double scale = 1) const;
  // Fills x with the coordinates of a standard normal latent.
  void fill_normal(const Tensor& x, std::uint64_t seed, SampleIndices samples, int draw) const;

  const GaussianFit& prior;

 private:
  Stream& stream_;
  int batch_;
  Tensor latent_;
};

}  // namespace ldps
