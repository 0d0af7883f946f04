#include "flow/flow_model.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/text.h"
#include "flow/solver.h"
#include "plan/offsets.h"
#include "plan/validation.h"

namespace ldps::flow {
namespace {

// The part of the physical memory that the streams may use together.
constexpr double kMemoryFraction = 0.5;

// The solver, and a forward map's state and its derivative for every lane.
double estimate_stream_bytes(const Problem& problem) {
  return double(problem.estimate_solver_bytes()) +
         2.0 * sizeof(float) * problem.get_lane_count() * double(problem.get_state_size());
}

class FlowModel : public ForwardModel {
 public:
  FlowModel(std::shared_ptr<const Problem> problem, std::vector<KernelTime>* const& kernel_times)
      : problem_(std::move(problem)), kernel_times_(kernel_times) {}

  Index get_output_size() const override { return problem_->get_state_size(); }
  bool has_jvp() const override { return true; }
  bool is_solver() const override { return true; }
  void reset() override {
    if (solver_) solver_->reset();
  }

  void predict(const Tensor& parameters, const Tensor& outputs) override {
    if (!solver_) solver_.emplace(problem_);
    run_timed("flow solve", [&] {
      solver_->predict(int(outputs.rows), {parameters.row(0), parameters.stride},
                       {outputs.row(0), outputs.stride});
    });
    for (int i = 0; i < outputs.rows; ++i) {
      if (solver_->get_status(i) == Status::failed) std::fill_n(outputs.row(i), outputs.cols, NAN);
    }
  }

  void compute_vjp(const Tensor& d_outputs, const Tensor& d_parameters) override {
    run_timed("flow adjoint", [&] {
      solver_->compute_vjp({d_outputs.row(0), d_outputs.stride},
                           {d_parameters.row(0), d_parameters.stride});
    });
  }

  void compute_jvp(const Tensor& d_parameters, const Tensor& d_outputs) override {
    solver_->compute_jvp({d_parameters.row(0), d_parameters.stride},
                         {d_outputs.row(0), d_outputs.stride});
  }

  void compute_margin(const Tensor& margin) override {
    for (int i = 0; i < margin.rows; ++i) {
      const Status status = solver_->get_status(i);
      *margin.row(i) = status == Status::valid ? std::max(float(solver_->get_wetness(i)), 0.f)
                       : status == Status::dry ? -1
                                               : -INFINITY;
    }
  }

 private:
  template <class Body>
  void run_timed(const char* name, const Body& body) {
    if (!kernel_times_) return body();
    const auto start_time = std::chrono::steady_clock::now();
    body();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_time;
    const auto entry = std::ranges::find(*kernel_times_, name, &KernelTime::name);
    if (entry == kernel_times_->end()) return kernel_times_->push_back({name, elapsed.count(), 0});
    entry->seconds += elapsed.count();
  }

  const std::shared_ptr<const Problem> problem_;
  std::vector<KernelTime>* const& kernel_times_;
  std::optional<Solver> solver_;  // allocated by the first `predict`
};

class FlowBatchSolver : public cpu::BatchSolver {
 public:
  explicit FlowBatchSolver(std::shared_ptr<const Problem> problem) : problem_(std::move(problem)) {}

  // A solve takes as long for one lane as for all, but the networks take each row in turn. So the
  // samples are spread evenly over the fewest batches that occupy every thread.
  BatchSchedule schedule_batches(Index sample_count, int thread_count) const override {
    const double max_stream_count =
        kMemoryFraction * get_physical_bytes() / estimate_stream_bytes(*problem_);
    const Index stream_count =
        std::min(sample_count, Index(std::clamp(max_stream_count, 1.0, double(thread_count))));
    const Index batch_count =
        round_up(ceil_divide(sample_count, problem_->get_lane_count()), stream_count);
    return {int(stream_count), int(ceil_divide(sample_count, batch_count))};
  }

  std::shared_ptr<ForwardModel> open_model(
      std::vector<KernelTime>* const& kernel_times) const override {
    return std::make_shared<FlowModel>(problem_, kernel_times);
  }

 private:
  const std::shared_ptr<const Problem> problem_;
};

}  // namespace

std::shared_ptr<const cpu::BatchSolver> load_batch_solver(const Plan& plan,
                                                          const std::string& isa) {
  const auto problem = std::make_shared<const Problem>(plan.flow, isa);
  const Index theta_size = plan.manifest->theta_size(), state_size = plan.manifest->state_size();
  require(problem->get_theta_size() == theta_size && problem->get_state_size() == state_size,
          Cause::model,
          "the flow problem maps " + format_thousands(problem->get_theta_size()) + " values to " +
              format_thousands(problem->get_state_size()) + ", and the manifest needs " +
              format_thousands(theta_size) + " to " + format_thousands(state_size));
  require_memory("the flow solver", estimate_stream_bytes(*problem));
  return std::make_shared<FlowBatchSolver>(problem);
}

}  // namespace ldps::flow
