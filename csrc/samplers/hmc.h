// Hamiltonian Monte Carlo moves for a Gaussian prior. See docs/explanation/mcmc.md.
#pragma once

#include "samplers/metric.h"

namespace ldps {

// A move's parameters, with its metric on the device. All samples share them.
struct MoveSettings {
  MoveSettings(Stream& stream, std::shared_ptr<const GaussianFit> prior, const Metric& metric,
               double step_size, int step_count);

  std::shared_ptr<const GaussianFit> prior;
  Tensor prior_std, center, axes;
  Tensor scale_excess, inverse_scale_excess;  // stds − 1 and 1 / stds − 1, along the axes
  double step_size;
  int step_count;  // gradient evaluations per move
};

// Holds one chain per row. Every row runs the same operations, and accepts through a mask.
class HmcKernel {
 public:
  HmcKernel(const Context& context, const MoveSettings& settings);

  // Sets the state to the latents z. Takes one gradient.
  void start(const Tensor& z);
  // Takes move number `move_index` of `samples`, and reports `progress` samples.
  // A proposal that is not finite is rejected.
  void take_move(std::uint64_t seed, SampleIndices samples, Index move_index, double progress);
  // Scales each row's `step_size` by exp(gain · (the last acceptance probability − `target`)).
  void adapt_step_size(double target, double gain, double max_step_size);
  const Tensor& compute_latent() const;

  struct State {
    Tensor position;         // u, in whitened coordinates
    Tensor misfit_gradient;  // of ½ ‖residual‖², with respect to u
    Tensor potential;        // ½ ‖u‖² + ½ ‖residual‖², the negative log density
    Tensor w;                // T⁻¹ (u − center), which the metric takes to be standard normal
    Tensor force;            // the gradient of potential − ½ ‖w‖², with respect to w
  };
  const State& get_state() const { return state_; }
  const Tensor& get_step_size() const { return step_size_; }

 private:
  State allocate_state() const;
  void scale_axes(const Tensor& x, const Tensor& excess) const;
  const Tensor& to_latent(const Tensor& position) const;
  void evaluate(const State& state) const;
  void compute_energy(const Tensor& energy, const State& state) const;
  void take_step() const;
  void accept_or_reject() const;

  const Context context_;
  Stream& stream_;
  const MoveSettings settings_;
  const Coordinates coordinates_;
  const State state_ = allocate_state(), proposal_ = allocate_state();
  const Tensor momentum_ = coordinates_.allocate(), scratch_ = coordinates_.allocate();
  const Tensor components_ = stream_.allocate_tensor(context_.batch, settings_.axes.rows);
  const Tensor latent_scratch_ = context_.allocate_latent();
  const Tensor normal_pair_ = stream_.allocate_tensor(context_.batch, 2);
  // One value per sample. ε is the step size after its jitter.
  const Tensor step_size_ = context_.allocate_scalar();
  const Tensor kick_ = context_.allocate_scalar();  // −ε / 2
  const Tensor cos_ = context_.allocate_scalar(), sin_ = context_.allocate_scalar(),
               negative_sin_ = context_.allocate_scalar();  // of ε
  const Tensor initial_energy_ = context_.allocate_scalar();
  const Tensor energy_error_ = context_.allocate_scalar();
  const Tensor is_valid_ = context_.allocate_scalar();  // the proposal
  const Tensor scalar_ = context_.allocate_scalar();
};

// Follows each sample of `initial_sampler` with `move_count` moves. `initial_step_count` is that
// sampler's cost in gradients, which sets its fraction of the progress.
SamplerFactory append_moves(SamplerFactory initial_sampler, int initial_step_count,
                            const MoveSettings& settings, Index move_count);

}  // namespace ldps
