#include "samplers/forward_map.h"

#include "core/error.h"

namespace ldps {
namespace {

std::shared_ptr<ForwardModel> make_forward_model(Stream& stream, const Plan& plan,
                                                 const ObservationModel& observation_model) {
  if (observation_model.physics)
    return std::make_shared<HostForwardModel>(stream, *observation_model.physics,
                                              observation_model.rows());
  return open_forward_model(stream, plan);
}

const CsrMatrix& get_observation_operator(const ObservationModel& observation_model) {
  static const CsrMatrix empty;
  return observation_model.observation_operator ? *observation_model.observation_operator : empty;
}

}  // namespace

ForwardMap::ForwardMap(Stream& stream, const Plan& plan, int batch_size,
                       const ObservationModel& observation_model)
    : stream_(stream),
      has_decoder_(plan[Net::decoder]),
      forward_model_(make_forward_model(stream, plan, observation_model)),
      output_operator_(stream, get_observation_operator(observation_model), 0,
                       forward_model_->get_output_size()),
      parameter_operator_(stream, get_observation_operator(observation_model),
                          forward_model_->get_output_size(), plan.get_theta_size()),
      noise_model_(observation_model.noise(stream, batch_size, observation_model.residual_scale)),
      observed_(stream.upload_constant(observation_model.value)),
      parameters_(stream.allocate_tensor(batch_size, plan.get_theta_size())),
      outputs_(stream.allocate_tensor(batch_size, forward_model_->get_output_size())),
      predicted_(stream.allocate_tensor(batch_size, observation_model.rows())),
      residual_(stream.allocate_tensor(batch_size, predicted_.cols)),
      d_parameters_(stream.allocate_tensor(batch_size, parameters_.cols)),
      d_outputs_(stream.allocate_tensor(batch_size, outputs_.cols)),
      d_predicted_(stream.allocate_tensor(batch_size, predicted_.cols)),
      predict_margin_(observation_model.margin ? observation_model.margin(stream, batch_size)
                                               : Margin()),
      margin_(observation_model.has_margin(plan) ? stream.allocate_tensor(batch_size, 1)
                                                 : Tensor()) {
  const Index column_count = outputs_.cols + parameters_.cols;
  for (const Index column : get_observation_operator(observation_model).columns) {
    if (column >= 0 && column < column_count) continue;
    throw Error(Cause::input, "the observation operator has column " + std::to_string(column) +
                                  "; expected 0 to " + std::to_string(column_count - 1));
  }
}

const Tensor& ForwardMap::decode(const Tensor& z) {
  if (has_decoder_) {
    stream_.forward(Net::decoder, z, parameters_);
  } else {
    stream_.apply(Function::copy, parameters_, z);
  }
  return parameters_;
}

const Tensor& ForwardMap::predict(const Tensor& z) {
  ++pass_count_;
  decode(z);
  if (!output_operator_.is_empty() || has_margin()) forward_model_->predict(parameters_, outputs_);
  apply_observation_operator(predicted_, outputs_, parameters_);
  return predicted_;
}

const Tensor& ForwardMap::compute_margin() {
  if (predict_margin_) {
    predict_margin_(margin_, parameters_, outputs_);
  } else {
    forward_model_->compute_margin(margin_);
  }
  return margin_;
}

const Tensor& ForwardMap::residual(const Tensor& z) {
  stream_.apply(Function::sub, residual_, predict(z), observed_);
  noise_model_->whiten(residual_, residual_);
  return residual_;
}

void ForwardMap::compute_vjp(const Tensor& cotangent, const Tensor& dz) {
  ++pass_count_;
  const Tensor& d_parameters = has_decoder_ ? d_parameters_ : dz;
  noise_model_->whiten_transposed(d_predicted_, cotangent);
  if (output_operator_.is_empty()) {
    stream_.apply(Function::copy, d_parameters, 0);
  } else {
    stream_.apply(Function::copy, d_outputs_, 0);
    output_operator_.add_transposed_product(d_outputs_, d_predicted_);
    forward_model_->compute_vjp(d_outputs_, d_parameters);
  }
  parameter_operator_.add_transposed_product(d_parameters, d_predicted_);
  if (has_decoder_) stream_.vjp(Net::decoder, d_parameters, dz);
}

bool ForwardMap::has_jvp() const {
  return (!has_decoder_ || stream_.has_jvp(Net::decoder)) &&
         (output_operator_.is_empty() || forward_model_->has_jvp());
}

void ForwardMap::compute_jvp(const Tensor& dz, const Tensor& d_residual) {
  ++pass_count_;
  if (has_decoder_) stream_.jvp(Net::decoder, dz, d_parameters_);
  const Tensor& d_parameters = has_decoder_ ? d_parameters_ : dz;
  if (!output_operator_.is_empty()) forward_model_->compute_jvp(d_parameters, d_outputs_);
  apply_observation_operator(d_predicted_, d_outputs_, d_parameters);
  noise_model_->whiten(d_residual, d_predicted_);
}

void ForwardMap::apply_observation_operator(const Tensor& data, const Tensor& outputs,
                                            const Tensor& parameters) {
  stream_.apply(Function::copy, data, 0);
  output_operator_.add_product(data, outputs);
  parameter_operator_.add_product(data, parameters);
}

}  // namespace ldps
