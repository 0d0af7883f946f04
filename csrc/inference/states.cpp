#include "inference/states.h"

#include <algorithm>

namespace ldps {
namespace {

void expand_output(const Output& output, std::span<const float> time_basis,
                   const float* coefficients, float* values) {
  const Index size = output.get_snapshot_size(), time_count = output.get_time_count();
  if (output.times.empty()) {
    std::copy_n(coefficients, size, values);
    return;
  }
  for (Index t = 0; t < time_count; ++t, values += size) {
    std::fill_n(values, size, 0.0f);
    for (Index mode = 0; mode < output.modes; ++mode) {
      const float weight = time_basis[mode * time_count + t];
      for (Index i = 0; i < size; ++i) values[i] += weight * coefficients[mode * size + i];
    }
  }
}

}  // namespace

void expand_states(const Plan& plan, std::span<const float> results, float* states) {
  const Manifest& manifest = *plan.manifest;
  const Index result_size = manifest.surrogate_size(), state_size = manifest.state_size();
  for (size_t k = 0; k < manifest.outputs.size(); ++k) {
    const Output& output = manifest.outputs[k];
    const std::span<const float> time_basis = plan.get_time_basis(k);
    for (Index i = 0; i < Index(results.size()) / result_size; ++i) {
      expand_output(output, time_basis, &results[i * result_size + output.surrogate_offset],
                    states + i * state_size + output.state_offset);
    }
  }
}

}  // namespace ldps
