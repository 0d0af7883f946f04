// A forward model maps flat parameters θ to flat outputs s, for a batch of samples on one stream.
#pragma once

#include <stdexcept>

#include "backends/backend.h"

namespace ldps {

class ForwardModel {
 public:
  virtual ~ForwardModel() = default;

  virtual Index get_output_size() const = 0;
  virtual void predict(const Tensor& parameters, const Tensor& outputs) = 0;
  // d_parameters = (∂s/∂θ)ᵀ d_outputs, at the last `predict`. May be repeated.
  virtual void compute_vjp(const Tensor& d_outputs, const Tensor& d_parameters) = 0;

  // A JVP is optional. `compute_jvp` requires `has_jvp()`.
  virtual bool has_jvp() const { return false; }
  // d_outputs = (∂s/∂θ) d_parameters, at the last `predict`. May be repeated.
  virtual void compute_jvp(const Tensor& /*d_parameters*/, const Tensor& /*d_outputs*/) {
    throw std::logic_error("compute_jvp was called on a forward model whose has_jvp() is false");
  }

  // Whether it is an iterative solver. One starts each `predict` from the row's last solution, and
  // its solutions may be invalid. A failed solve has NaN outputs.
  virtual bool is_solver() const { return false; }
  // Makes the next `predict` independent of the earlier ones.
  virtual void reset() {}
  // Sets the column `margin` for the last `predict`: it is negative if the solution is dry, and −∞
  // if the solve failed.
  virtual void compute_margin(const Tensor& /*margin*/) {
    throw std::logic_error("compute_margin was called on a forward model that is not a solver");
  }
};

// The plan's compiled surrogate.
class NetworkForwardModel : public ForwardModel {
 public:
  NetworkForwardModel(Stream& stream, const Plan& plan)
      : stream_(stream), output_size_(plan[Net::surrogate]->outputs) {}

  Index get_output_size() const override { return output_size_; }
  void predict(const Tensor& parameters, const Tensor& outputs) override {
    stream_.forward(Net::surrogate, parameters, outputs);
  }
  void compute_vjp(const Tensor& d_outputs, const Tensor& d_parameters) override {
    stream_.vjp(Net::surrogate, d_outputs, d_parameters);
  }
  bool has_jvp() const override { return stream_.has_jvp(Net::surrogate); }
  void compute_jvp(const Tensor& d_parameters, const Tensor& d_outputs) override {
    stream_.jvp(Net::surrogate, d_parameters, d_outputs);
  }

 private:
  Stream& stream_;
  const Index output_size_;
};

// Returns the plan's own forward model: its flow solver, or its surrogate.
inline std::shared_ptr<ForwardModel> open_forward_model(Stream& stream, const Plan& plan) {
  if (plan.has_flow()) return stream.open_flow_model();
  return std::make_shared<NetworkForwardModel>(stream, plan);
}

}  // namespace ldps
