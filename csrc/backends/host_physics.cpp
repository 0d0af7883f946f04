#include "backends/host_physics.h"

#include <cmath>
#include <stdexcept>

namespace ldps {

HostForwardModel::HostForwardModel(Stream& stream, Physics& physics, Index output_size)
    : stream_(stream), physics_(physics), output_size_(output_size) {
  while (physics.is_worker_busy_[worker_].exchange(true)) {
    if (++worker_ == physics.get_worker_count()) {
      throw std::logic_error("there are more host forward models than workers: worker_count is " +
                             std::to_string(physics.get_worker_count()));
    }
  }
}

// A non-finite input skips the callback, which might trap on it. The output is then NaN, so the
// sampler reports the step.
void HostForwardModel::run_callback(const Physics::Callback& callback, const Tensor& input,
                                    const Tensor& output) {
  std::vector<float> values(input.cols);
  stream_.download(values.data(), input);
  const bool is_finite = std::ranges::all_of(values, [](float x) { return std::isfinite(x); });
  std::vector<double> result(output.cols, is_finite ? 0 : NAN);
  if (is_finite) callback(worker_, std::vector<double>(values.begin(), values.end()), result);
  values.assign(result.begin(), result.end());
  stream_.upload(output, values.data());
}

}  // namespace ldps
