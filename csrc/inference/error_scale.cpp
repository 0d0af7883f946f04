#include "inference/error_scale.h"

#include <cmath>
#include <numeric>

#include "core/error_features.h"

namespace ldps {
namespace {

using Doubles = std::vector<double>;
using enum Function;

constexpr int kDrawCount = 4;

}  // namespace

bool has_error_scale(const Plan& plan) { return !plan.array("error_scale_weights").empty(); }

ErrorScales predict_error_scales(Backend& backend, const Plan& plan, const MapEstimate& estimate) {
  const Manifest& manifest = *plan.manifest;
  const auto stream = backend.open_stream({1, 1});
  const Tensor device_result = stream->allocate_tensor(1, manifest.surrogate_size());
  const auto run_surrogate = [&](const Tensor& theta) {
    std::vector<float> result(device_result.cols);
    stream->forward(Net::surrogate, theta, device_result);
    stream->download(result.data(), device_result);
    return result;
  };
  const auto reference_theta = plan.array("error_scale_reference");
  const std::vector<float> reference_result =
      run_surrogate(stream->upload_constant(reference_theta));

  ForwardMap forward_map(*stream, plan, 1, {});
  const Coordinates coordinates(*stream, *estimate.prior, 1);
  const NoiseLevel level = make_prior_level(*stream, *estimate.prior, estimate.jacobian);
  const Preconditioner preconditioner(*stream, 1, level);
  const Tensor point = stream->upload_constant(estimate.point), x = coordinates.allocate(),
               term = coordinates.allocate(),
               perturbation = stream->allocate_tensor(1, level.jacobian.rows);
  const auto weights = plan.array("error_scale_weights"), limits = plan.array("error_scale_limits");
  std::vector<float> theta(manifest.theta_size());
  Doubles scales(manifest.outputs.size());
  for (int draw = 0; draw < kDrawCount; ++draw) {
    // x = x* + (C₀⁻¹ + AᵀA)⁻¹ (b + Aᵀ ξ), with b ~ N(0, C₀⁻¹) and ξ ~ N(0, I).
    coordinates.fill_normal(x, 0, draw, 0);
    stream->apply(sqrt, term, level.precision);
    stream->apply(mul, x, x, term);
    stream->fill_normal(perturbation, 0, draw, 1);
    stream->gemm_nn(term, perturbation, level.jacobian);
    stream->apply(add, x, x, term);
    preconditioner.apply(level, x, x);
    stream->apply(add, x, x, point);
    const Tensor& device_theta = forward_map.decode(coordinates.to_latent(x));
    stream->download(theta.data(), device_theta);
    const Doubles features =
        compute_error_features(manifest, plan.array("mask"), {reference_theta, reference_result},
                               {theta, run_surrogate(device_theta)});
    for (size_t k = 0; k < scales.size(); ++k) {
      const auto row = weights.subspan(k * kErrorFeatureCount, kErrorFeatureCount);
      const double scale = std::exp(
          std::inner_product(row.begin(), row.end(), &features[k * kErrorFeatureCount], 0.0));
      // In this order, a scale that is NaN becomes the upper limit.
      const double bounded_scale = std::fmax(std::fmin(scale, limits[2 * k + 1]), limits[2 * k]);
      scales[k] += bounded_scale * bounded_scale / kDrawCount;
    }
  }
  // Draws from a learned prior's Gaussian fit are smoother than its samples, and predict too
  // little.
  const double min_scale = estimate.prior->exact ? 0 : 1;
  for (double& scale : scales) scale = std::max(std::sqrt(scale), min_scale);
  return {std::move(scales), (kDrawCount + 1) / 2.0};
}

}  // namespace ldps
