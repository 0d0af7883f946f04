// A solver that replaces the surrogate network on the CPU backend. Its implementation lies in a
// higher layer, csrc/flow.
#pragma once

#include "backends/forward_model.h"

namespace ldps::cpu {

// Shared by all streams.
class BatchSolver {
 public:
  virtual ~BatchSolver() = default;

  virtual BatchSchedule schedule_batches(Index sample_count, int thread_count) const = 0;
  // Returns the forward model of one stream, for tensors in host memory. While `kernel_times` is
  // not null, it adds the time of each solve there.
  virtual std::shared_ptr<ForwardModel> open_model(
      std::vector<KernelTime>* const& kernel_times) const = 0;
};

// Like the function in cpu.h, for a plan whose forward model is `solver`, unless that is null.
std::unique_ptr<Backend> make_backend(const Plan& plan, int threads, const std::string& isa,
                                      Precision precision,
                                      std::shared_ptr<const BatchSolver> solver);

}  // namespace ldps::cpu
