#include "inference/wet_margin.h"

namespace ldps {

MarginFactory make_wet_margin(const Plan& plan) {
  const auto indices = plan.array("wet_margin_indices"), weights = plan.array("wet_margin_weights"),
             offset_array = plan.array("wet_margin_offsets");
  if (offset_array.empty()) return {};
  CsrMatrix matrix;  // over [s; θ]
  for (size_t i = 0; i < weights.size(); ++i) {
    if (weights[i] != 0) matrix.add_entry(Index(indices[i]), weights[i]);
    if ((i + 1) % (weights.size() / offset_array.size()) == 0) matrix.finish_row();
  }
  const std::vector<float> host_offsets(offset_array.begin(), offset_array.end());
  const Index output_size = plan.manifest->surrogate_size(),
              theta_size = plan.manifest->theta_size();

  return [=](Stream& stream, int batch_size) -> Margin {
    const SparseOperator output_operator(stream, matrix, 0, output_size),
        parameter_operator(stream, matrix, output_size, theta_size);
    const Tensor offsets = stream.upload_constant(host_offsets),
                 ones = stream.upload_constant(std::vector<float>(host_offsets.size(), 1)),
                 values = stream.allocate_tensor(batch_size, offsets.cols);
    return [=, &stream](const Tensor& margin, const Tensor& parameters, const Tensor& outputs) {
      stream.apply(Function::copy, values, offsets);
      output_operator.add_product(values, outputs);
      parameter_operator.add_product(values, parameters);
      stream.apply(Function::min, values, values, 0);
      stream.gemm_nt(margin, values, ones);
    };
  };
}

}  // namespace ldps
