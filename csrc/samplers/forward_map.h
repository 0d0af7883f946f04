// The map G from a latent to the predicted data, and the whitened residual built on it:
//
//   latent z → decoder → parameters θ → forward model → outputs s → observation operator → data
#pragma once

#include <span>

#include "backends/host_physics.h"
#include "backends/noise_model.h"
#include "backends/sparse_operator.h"

namespace ldps {

// Sets the column `margin` from θ and the forward model's outputs s. A sample whose margin is
// negative is predicted to be dry.
using Margin =
    std::function<void(const Tensor& margin, const Tensor& parameters, const Tensor& outputs)>;
using MarginFactory = std::function<Margin(Stream&, int batch_size)>;

// The observed data and how they are predicted. It refers to memory that must outlive it. The
// default has no observations, for sampling from the prior.
struct ObservationModel {
  const CsrMatrix* observation_operator = nullptr;  // its columns index the concatenation [s; θ]
  std::span<const float> value{};                   // d
  NoiseModelFactory noise = make_diagonal_noise({});
  // If not null, replaces the surrogate: s then has one entry per observation, and the backend must
  // be a HostLimitedBackend.
  Physics* physics = nullptr;
  float residual_scale = 1;  // below 1, tempers the likelihood
  MarginFactory margin{};    // optional, for a surrogate network

  Index rows() const { return Index(value.size()); }
  // Whether samples have a margin, and so may be invalid.
  bool has_margin(const Plan& plan) const { return margin || (plan.has_flow() && !physics); }
};

// Holds the buffers of one stream, for `batch_size` samples.
class ForwardMap {
 public:
  ForwardMap(Stream& stream, const Plan& plan, int batch_size,
             const ObservationModel& observation_model);

  const Tensor& decode(const Tensor& z);   // θ
  const Tensor& predict(const Tensor& z);  // G(z)
  const Tensor& field() const { return parameters_; }
  // Returns G at the last z of `predict` or `residual`. No other method overwrites it.
  const Tensor& get_prediction() const { return predicted_; }
  Index readings() const { return predicted_.cols; }

  // A sample is valid unless its margin is negative, and the posterior is truncated to valid
  // samples. A flow solver knows the margin exactly, and gives −∞ if it fails.
  bool has_margin() const { return margin_.rows > 0; }
  // Returns the margins (batch, 1) at the last z. Requires `has_margin()`.
  const Tensor& compute_margin();

  // A solver's results depend, within its tolerance, on the row's evaluations since `reset`. The
  // other rows of a batch cause some of those, so a sampler resets it before each of its passes.
  bool has_solver() const { return forward_model_->is_solver(); }
  void reset() { forward_model_->reset(); }

  // Returns W (G(z) − d), which the caller may overwrite.
  const Tensor& residual(const Tensor& z);
  // dz = (∂ residual / ∂z)ᵀ cotangent, at the last z. May be repeated.
  void compute_vjp(const Tensor& cotangent, const Tensor& dz);

  // False if an observation reads a forward model with no JVP, or if the backend runs no JVPs.
  bool has_jvp() const;
  // d_residual = (∂ residual / ∂z) dz, at the last z. Requires `has_jvp()`. May be repeated, and
  // interleaved with VJPs.
  void compute_jvp(const Tensor& dz, const Tensor& d_residual);

  // Returns the cost per row of the batch since construction, in gradient evaluations: a forward
  // pass through G, a VJP and a JVP each count as 1/2.
  double get_gradient_count() const { return double(pass_count_) / 2; }

 private:
  void apply_observation_operator(const Tensor& data, const Tensor& outputs,
                                  const Tensor& parameters);

  Stream& stream_;
  const bool has_decoder_;
  const std::shared_ptr<ForwardModel> forward_model_;
  // The observation operator's columns for s and for θ.
  const SparseOperator output_operator_, parameter_operator_;
  const std::unique_ptr<NoiseModel> noise_model_;
  const Tensor observed_;
  const Tensor parameters_, outputs_, predicted_, residual_;
  const Tensor d_parameters_, d_outputs_, d_predicted_;  // cotangents or tangents
  const Margin predict_margin_;
  const Tensor margin_;  // empty if all samples are valid
  Index pass_count_ = 0;
};

}  // namespace ldps
