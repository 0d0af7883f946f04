// The flow solver, on any number of samples.
#include <atomic>
#include <future>
#include <mutex>

#include "flow/solver.h"
#include "python/bindings.h"

namespace ldps {
namespace {

using Doubles = Array<double>;
using SolverList = std::vector<std::unique_ptr<flow::Solver>>;

// A problem, and its solvers that are not in use.
class SolverPool {
 public:
  SolverPool(std::string_view bytes, int thread_count, bool is_fp64, const std::string& isa)
      : problem(std::make_shared<flow::Problem>(
            bytes, isa, is_fp64 ? flow::FactorPrecision::fp64 : flow::FactorPrecision::fp32)),
        thread_count(thread_count) {}

  std::unique_ptr<flow::Solver> acquire_solver() {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      lock.unlock();
      return std::make_unique<flow::Solver>(problem);
    }
    std::unique_ptr<flow::Solver> solver = std::move(idle_.back());
    idle_.pop_back();
    return solver;
  }

  void release_solver(std::unique_ptr<flow::Solver> solver) {
    const std::lock_guard lock(mutex_);
    if (solver) idle_.push_back(std::move(solver));
  }

  const std::shared_ptr<const flow::Problem> problem;
  const int thread_count;

 private:
  std::mutex mutex_;
  SolverList idle_;
};

void check_shape(const char* name, const Doubles& array, Index row_count, Index column_count) {
  require(array.ndim() == 2 && (row_count < 0 || array.shape(0) == row_count) &&
              array.shape(1) == column_count,
          Cause::input,
          "`" + std::string(name) + "` has shape " + std::string(py::str(array.attr("shape"))) +
              "; expected (" + (row_count < 0 ? "n" : std::to_string(row_count)) + ", " +
              std::to_string(column_count) + ")");
}

// The solutions of one call. Samples form groups of one lane count. Beyond a memory budget, groups
// share a solver, and derivatives solve them again.
class FlowBatch {
 public:
  FlowBatch(std::shared_ptr<SolverPool> pool, const Doubles& theta)
      : pool_(std::move(pool)),
        theta_size_(pool_->problem->get_theta_size()),
        state_size_(pool_->problem->get_state_size()),
        lane_count_(pool_->problem->get_lane_count()) {
    constexpr Index kBudgetBytes = 512 << 20;
    check_shape("theta", theta, -1, theta_size_);
    sample_count_ = theta.shape(0);
    const Index group_count = (sample_count_ + lane_count_ - 1) / lane_count_;
    const Index affordable = kBudgetBytes / pool_->problem->estimate_solver_bytes();
    slots_.resize(std::min(group_count, std::max<Index>(affordable, pool_->thread_count)));
    if (std::ssize(slots_) < group_count) theta_.assign(theta.data(), theta.data() + theta.size());

    states = Doubles({sample_count_, state_size_});
    status = Array<std::uint8_t>(sample_count_);
    wetness = Doubles(sample_count_);
    auto *states_data = states.mutable_data(), *wetness_data = wetness.mutable_data();
    std::uint8_t* status_data = status.mutable_data();
    visit_groups([&](Slot& slot, Index begin) {
      const int count = predict(slot, begin, theta.data(), states_data + begin * state_size_);
      for (int i = 0; i < count; ++i) {
        status_data[begin + i] = std::uint8_t(slot.solver->get_status(i));
        wetness_data[begin + i] = slot.solver->get_wetness(i);
      }
    });
  }

  ~FlowBatch() {
    for (Slot& slot : slots_) pool_->release_solver(std::move(slot.solver));
  }

  Doubles compute_vjp(const Doubles& cotangents) {
    return differentiate("cotangents", cotangents, state_size_, theta_size_,
                         [](flow::Solver& solver, auto... rows) { solver.compute_vjp(rows...); });
  }

  Doubles compute_jvp(const Doubles& tangents) {
    return differentiate("tangents", tangents, theta_size_, state_size_,
                         [](flow::Solver& solver, auto... rows) { solver.compute_jvp(rows...); });
  }

  Doubles states, wetness;
  Array<std::uint8_t> status;

 private:
  struct Slot {
    std::unique_ptr<flow::Solver> solver;
    Index first_sample = -1;  // of the group that it has solved
  };

  int predict(Slot& slot, Index begin, const double* theta, double* group_states) const {
    const int count = int(std::min(lane_count_, sample_count_ - begin));
    if (!slot.solver) slot.solver = pool_->acquire_solver();
    slot.solver->reset();
    slot.solver->predict(count, {theta + begin * theta_size_, theta_size_},
                         {group_states, state_size_});
    slot.first_sample = begin;
    return count;
  }

  template <class Product>
  Doubles differentiate(const char* name, const Doubles& input, Index input_size, Index output_size,
                        const Product& product) {
    check_shape(name, input, sample_count_, input_size);
    Doubles output({sample_count_, output_size});
    double* output_data = output.mutable_data();
    visit_groups([&](Slot& slot, Index begin) {
      if (slot.first_sample != begin) predict(slot, begin, theta_.data(), nullptr);
      product(*slot.solver, flow::InputRows(input.data() + begin * input_size, input_size),
              flow::OutputRows(output_data + begin * output_size, output_size));
    });
    return output;
  }

  // Calls visit(slot, first sample) for each group, in parallel and without the GIL.
  void visit_groups(const std::function<void(Slot&, Index)>& visit) {
    run_without_gil(py::none(), [&](const ProgressCallback& check_interrupt) {
      const std::lock_guard lock(mutex_);
      const Index slot_count = std::ssize(slots_);
      std::atomic<Index> next_slot = 0;
      std::atomic<bool> is_cancelled = false;
      const auto work = [&](bool is_caller) {
        try {
          for (Index i; (i = next_slot++) < slot_count;) {
            for (Index begin = i * lane_count_; begin < sample_count_ && !is_cancelled;
                 begin += slot_count * lane_count_) {
              visit(slots_[i], begin);
              if (is_caller) check_interrupt(0);
            }
          }
        } catch (...) {
          is_cancelled = true;
          throw;
        }
      };
      std::vector<std::future<void>> workers;  // their destructors wait
      for (Index i = 1; i < std::min<Index>(slot_count, pool_->thread_count); ++i) {
        workers.push_back(std::async(std::launch::async, work, false));
      }
      work(true);
      for (std::future<void>& worker : workers) worker.get();
    });
  }

  const std::shared_ptr<SolverPool> pool_;
  const Index theta_size_, state_size_, lane_count_;
  Index sample_count_ = 0;
  std::vector<double> theta_;  // empty if every group has a solver
  std::vector<Slot> slots_;
  std::mutex mutex_;
};

}  // namespace

void bind_flow(py::module_& module) {
  py::class_<FlowBatch>(module, "FlowBatch")
      .def_readonly("states", &FlowBatch::states)
      .def_readonly("status", &FlowBatch::status)
      .def_readonly("wetness", &FlowBatch::wetness)
      .def("vjp", &FlowBatch::compute_vjp)
      .def("jvp", &FlowBatch::compute_jvp);

  const auto get_property = [](auto getter) {
    return [getter](const SolverPool& pool) { return (*pool.problem.*getter)(); };
  };
  py::class_<SolverPool, std::shared_ptr<SolverPool>>(module, "FlowSolver")
      .def(py::init<std::string_view, int, bool, const std::string&>(),
           py::call_guard<py::gil_scoped_release>())
      .def_property_readonly("theta_size", get_property(&flow::Problem::get_theta_size))
      .def_property_readonly("state_size", get_property(&flow::Problem::get_state_size))
      .def_property_readonly("lane_count", get_property(&flow::Problem::get_lane_count))
      .def_property_readonly("estimated_flops", get_property(&flow::Problem::estimate_flops))
      .def_property_readonly("estimated_bytes", get_property(&flow::Problem::estimate_solver_bytes))
      .def("solve", [](std::shared_ptr<SolverPool> pool, const Doubles& theta) {
        return std::make_unique<FlowBatch>(std::move(pool), theta);
      });
}

}  // namespace ldps
