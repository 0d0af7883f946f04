#include "samplers/preconditioner.h"

#include <algorithm>
#include <cmath>

namespace ldps {
namespace {

// Returns A C Aᵀ over the Jacobian's columns from `first`, whose C is in `covariance`.
std::vector<double> compute_weighted_gram(const Matrix& jacobian, Index first,
                                          std::vector<float> covariance) {
  Matrix columns(jacobian.rows, Index(covariance.size()));
  for (Index i = 0; i < jacobian.rows; ++i)
    std::copy_n(jacobian[i] + first, columns.cols, columns[i]);
  for (float& value : covariance) value = std::sqrt(value);
  scale_columns(columns, covariance);
  return compute_gram(columns);
}

}  // namespace

NoiseLevelFactory::NoiseLevelFactory(Stream& stream, const GaussianFit& prior,
                                     const Matrix& host_jacobian)
    : prior_(prior),
      host_jacobian_(host_jacobian),
      jacobian_(stream.upload_constant(host_jacobian.values, host_jacobian.rows)),
      trailing_gram_(
          compute_weighted_gram(host_jacobian, prior.rank, std::vector<float>(prior.latent, 1))) {}

NoiseLevel NoiseLevelFactory::make_level(Stream& stream, double tau) const {
  const Index rank = host_jacobian_.rows;
  std::vector<float> precision(prior_.size), covariance(prior_.size);
  for (Index k = 0; k < prior_.size; ++k) {
    precision[k] = float(1 / prior_.variance[k] + tau);
    covariance[k] = 1 / precision[k];
  }
  std::vector<double> gram = compute_weighted_gram(
      host_jacobian_, 0, {covariance.begin(), covariance.begin() + prior_.rank});
  for (size_t i = 0; i < gram.size(); ++i) gram[i] += covariance.back() * trailing_gram_[i];
  double signal_variance = 0;
  for (Index i = 0; i < rank; ++i) {
    signal_variance += gram[i * rank + i];
    gram[i * rank + i] += 1;
  }
  const double log_determinant = invert_positive_definite(gram, rank);
  return {tau,
          stream.upload_constant(precision),
          stream.upload_constant(covariance),
          jacobian_,
          stream.upload_constant(std::vector<float>(gram.begin(), gram.end()), rank),
          log_determinant,
          signal_variance};
}

Preconditioner::Preconditioner(Stream& stream, int batch, const NoiseLevel& level)
    : stream_(stream),
      y_(stream.allocate_tensor(batch, level.gain.rows)),
      a_out_(stream.allocate_tensor(batch, level.gain.rows)),
      correction_(stream.allocate_tensor(batch, level.gain.rows)),
      update_(stream.allocate_tensor(batch, level.jacobian.cols)) {}

// Woodbury: out = C x − C Aᵀ y, with y = gain · A C x. With precise data that difference cancels
// all of float32's digits along A. But A · out must equal y, so a second pass restores them.
void Preconditioner::apply(const NoiseLevel& level, const Tensor& out, const Tensor& x) const {
  Stream& stream = stream_;
  stream.apply(Function::mul, out, x, level.covariance);
  for (const bool is_refinement : {false, true}) {
    const Tensor& y = is_refinement ? correction_ : y_;
    stream.gemm_nt(a_out_, out, level.jacobian);
    if (is_refinement) stream.apply(Function::sub, a_out_, a_out_, y_);
    stream.gemm_nt(y, a_out_, level.gain);
    stream.gemm_nn(update_, y, level.jacobian);
    stream.apply(Function::mul, update_, update_, level.covariance);
    stream.apply(Function::sub, out, out, update_);
  }
}

}  // namespace ldps
