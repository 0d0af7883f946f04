#include "samplers/nonlinearity.h"

#include <algorithm>

#include "core/random.h"
#include "samplers/metric.h"

namespace ldps {
namespace {

constexpr double kThreshold = 0.5;
// Added to the number of informed directions. Where those are few, a bias along them is a small
// part of the field's error.
constexpr double kDirectionCountOffset = 2;
// Directions with a larger signal count as if they had this one. Precise data otherwise dominate
// the result through the curvature of their constraint, which the optimiser follows without bias.
constexpr float kMaxSignalToNoise = 3;
constexpr int kMaxProbePairs = 4;
constexpr std::uint64_t kProbeSeed = 0x6E6F6E6C696E;

// With A C₀^½ = U S Vᵀ, a probe has the coefficients e = ±√(s / (1 + s²)), with random signs. It
// moves the point by V e, and compares the VJPs of the cotangent U D e before and after, where
// D = min(1, √(kMaxSignalToNoise / s)).
class JacobianProbe {
 public:
  JacobianProbe(Stream& stream, const Plan& plan, const ObservationModel& observation_model,
                const MapEstimate& estimate, const TruncatedSvd& svd)
      : stream_(stream),
        estimate_(estimate),
        svd_(svd),
        forward_map_(stream, plan, 1, observation_model),
        coordinates_(stream, *estimate.prior, 1),
        cotangent_(stream.allocate_tensor(1, observation_model.rows())),
        latent_gradient_(stream.allocate_tensor(1, estimate.prior->latent)) {}

  // Draws the signs of probe number `index`, and evaluates its VJP at the MAP estimate.
  void select(int index) {
    Matrix coefficients(1, svd_.right.rows);
    for (Index k = 0; k < coefficients.cols; ++k) {
      float normal[4];
      normal4(kProbeSeed, index, 0, std::uint32_t(k), normal);
      const double s = svd_.singular_values[k];
      coefficients[0][k] = float(std::copysign(std::sqrt(s / (1 + s * s)), normal[0]));
    }
    step_ = multiply_matrices(coefficients, svd_.right);
    for (Index k = 0; k < coefficients.cols; ++k)
      coefficients[0][k] /= std::sqrt(std::max(1.f, svd_.singular_values[k] / kMaxSignalToNoise));
    const Matrix combination = multiply_matrices(coefficients, svd_.left);
    stream_.upload(cotangent_, multiply_matrices(combination, estimate_.row_basis)[0]);
    central_vjp_ = compute_vjp(0);
  }

  // Returns gᵀ Σ g, where g is the change of the VJP over `step_scale` times the probe's step, and
  // Σ is the Laplace covariance.
  double measure_squared_change(float step_scale) {
    Matrix change = compute_vjp(step_scale);
    for (Index k = 0; k < change.cols; ++k) change[0][k] -= central_vjp_[0][k];
    const Matrix components = multiply_transposed(change, svd_.right);
    subtract_product(change, components, svd_.right);
    double sum = sum_squares(change.values);
    for (Index k = 0; k < components.cols; ++k)
      sum += std::pow(components[0][k], 2) / (1 + std::pow(svd_.singular_values[k], 2));
    return sum;
  }

  double get_gradient_count() const { return forward_map_.get_gradient_count(); }

 private:
  // Returns the VJP in whitened coordinates, at the MAP estimate plus `step_scale` steps.
  Matrix compute_vjp(float step_scale) {
    const std::vector<float>& variance = estimate_.prior->variance;
    std::vector<float> point = estimate_.point;
    for (Index k = 0; k < step_.cols; ++k)
      point[k] += step_scale * std::sqrt(variance[k]) * step_[0][k];
    stream_.upload(x_, point.data());
    forward_map_.predict(coordinates_.to_latent(x_));
    forward_map_.compute_vjp(cotangent_, latent_gradient_);
    coordinates_.from_direction(x_, latent_gradient_);
    Matrix vjp(1, step_.cols);
    stream_.download(vjp[0], x_);
    for (Index k = 0; k < vjp.cols; ++k) vjp[0][k] *= std::sqrt(variance[k]);
    return vjp;
  }

  Stream& stream_;
  const MapEstimate& estimate_;
  const TruncatedSvd& svd_;
  ForwardMap forward_map_;
  const Coordinates coordinates_;
  const Tensor cotangent_, latent_gradient_, x_ = coordinates_.allocate();
  Matrix step_, central_vjp_;
};

}  // namespace

// A prediction that is not finite near the MAP estimate makes `value` NaN, and needs moves too.
bool Nonlinearity::needs_moves() const { return !(value <= kThreshold); }

Nonlinearity measure_nonlinearity(Backend& backend, const Plan& plan,
                                  const ObservationModel& observation_model,
                                  const MapEstimate& estimate) {
  const TruncatedSvd svd = decompose_jacobian(estimate);
  double informed_count = 0;
  for (const double s : svd.singular_values) informed_count += s * s / (1 + s * s);

  const auto stream = backend.open_stream({1, 1});
  JacobianProbe probe(*stream, plan, observation_model, estimate, svd);
  double sum = 0, value = 0;
  for (int count = 1; count <= 2 * kMaxProbePairs; ++count) {
    if (count % 2) probe.select(count / 2);
    sum += probe.measure_squared_change(count % 2 ? 1 : -1);
    value = std::sqrt(sum / count / (informed_count + kDirectionCountOffset));
    // The fewer the probes, the further below the threshold their mean must be to be conclusive.
    if (value < kThreshold * count / (count + 2)) break;
  }
  return {value, probe.get_gradient_count()};
}

}  // namespace ldps
