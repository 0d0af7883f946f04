// The groundwater flow solver: maps parameters θ to a state, with exact derivatives.
//
//   auto problem = std::make_shared<const flow::Problem>(message_pack_bytes, isa);
//   flow::Solver solver(problem);  // one for each group of up to get_lane_count() samples
//   solver.predict(count, {theta, theta_stride}, {states, state_stride});
//   solver.compute_vjp({d_states, state_stride}, {d_theta, theta_stride});
//
// python/ldps_engine/model/flow.py defines the problem, and docs/explanation/flow.md the equations.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "flow/sparse/sparse_solver.h"

namespace ldps::flow {

enum class Status : std::uint8_t {
  valid,
  dry,     // a cell is dry, by the problem's rule; the state continues smoothly from wet ones
  failed,  // θ is not finite, or the iteration did not converge; the derivatives are 0
};

// One row of floats or doubles for each sample. `stride` counts elements.
template <class Float, class Double>
struct BasicRows {
  BasicRows() = default;
  BasicRows(Float* data, std::int64_t stride) : floats(data), stride(stride) {}
  BasicRows(Double* data, std::int64_t stride) : doubles(data), stride(stride) {}

  Float* floats = nullptr;
  Double* doubles = nullptr;
  std::int64_t stride = 0;
};
using InputRows = BasicRows<const float, const double>;
using OutputRows = BasicRows<float, double>;

struct PreparedProblem;
struct Workspace;
class LaneSolver;

// A validated problem with its symbolic factorisations. Immutable, so threads may share it.
class Problem {
 public:
  // `isa` is one of cpu::list_supported_isas(), or empty for the fastest. Throws Error with
  // Cause::model if `bytes` is not a valid problem. Heads are in fp64 at either `precision`.
  explicit Problem(std::string_view bytes, const std::string& isa = "",
                   FactorPrecision precision = FactorPrecision::fp32);
  ~Problem();

  std::int64_t get_theta_size() const;
  std::int64_t get_state_size() const;
  // The most samples that a Solver takes in one call. Fewer samples take as long.
  int get_lane_count() const;
  // Whether any θ can give Status::dry.
  bool can_be_dry() const;
  // Floating-point operations of one sample's `predict` and `compute_vjp`, on any processor.
  double estimate_flops() const;
  // The memory of one Solver.
  std::int64_t estimate_solver_bytes() const;

 private:
  friend class Solver;
  std::unique_ptr<const PreparedProblem> prepared_;
};

// Solves one sample in each SIMD lane, and keeps their solutions for derivatives and as the next
// initial iterates. Any thread may call it, but only one at a time.
//
// A sample's results depend on its own θ in the calls since its last reset, and never on its lane
// or on other samples. A call that omits it resets it. All outputs are finite, whatever the status.
class Solver {
 public:
  explicit Solver(std::shared_ptr<const Problem> problem);
  ~Solver();

  // Solves for rows [0, sample_count) of `theta`. Requires sample_count <= get_lane_count().
  void predict(int sample_count, InputRows theta, OutputRows states);

  // The rest refers to the last `predict`, and may be repeated in any order.
  Status get_status(int sample) const;
  // The least (head − bottom) / (top − bottom) of the cells that must stay wet, over all steps,
  // and at most 1. It is negative in a dry sample, and has a derivative that leads to wet ones.
  double get_wetness(int sample) const;

  // d_theta = (∂states/∂θ)ᵀ d_states + (∂wetness/∂θ)ᵀ d_wetness. `d_wetness` is optional, and has
  // one column.
  void compute_vjp(InputRows d_states, OutputRows d_theta, InputRows d_wetness = {});
  // d_states = (∂states/∂θ) d_theta, and likewise the optional `d_wetness`.
  void compute_jvp(InputRows d_theta, OutputRows d_states, OutputRows d_wetness = {});

  // Makes the next `predict` of one sample, or of all, independent of earlier calls.
  void reset(int sample);
  void reset();

 private:
  std::shared_ptr<const Problem> problem_;
  std::unique_ptr<Workspace> workspace_;
  std::unique_ptr<LaneSolver> lanes_;
};

}  // namespace ldps::flow
