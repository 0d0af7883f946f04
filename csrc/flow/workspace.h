// All the memory of one Solver. It is allocated here, in code for the baseline instruction set,
// since the code in lanes/ must instantiate no library templates (see lanes/lane_solver.cpp).
#pragma once

#include <array>

#include "flow/prepared_problem.h"

namespace ldps::flow {

// Arrays double[entries][lane_count] that the simulations share.
enum class Buffer {
  theta_factors,  // the factor of each entry of θ, and then 1
  d_log_factors,  // the tangent or cotangent of their logarithms
  state,          // or its tangent or cotangent
  residual,       // or a solve's right side and result
  column_sums,
  upper,
  lower,
  d_heads,
  d_old_heads,
  flows,
  water_table,
  fill_weights,
  final_update,
  previous_update,
  damping,
  trial_heads,
  picard_heads,
  trial_slopes,
  count
};

struct FactorSlot {
  Factors factors;
  int matrix = -1;  // StepPlan::matrix of the factors, or −1
};

struct SimulationWorkspace {
  explicit SimulationWorkspace(const PreparedSimulation& simulation);

  AlignedArray<double> heads;              // [1 + steps][unknowns], from the initial ones
  AlignedArray<double> saturation_floors;  // [steps]
  std::vector<std::uint8_t> is_fixed;      // [unknowns], in the current step
  bool has_initial_heads = false;          // `heads` starts with those of an earlier θ
  SparseSolver solver;
  std::vector<FactorSlot> slots;
  std::optional<SparseSolver> picard_solver;
  Factors picard_factors;
};

struct Workspace {
  explicit Workspace(const PreparedProblem& problem);
  Workspace(const Workspace&) = delete;

  static double estimate_bytes(const PreparedProblem& problem);

  std::array<double*, size_t(Buffer::count)> buffers{};  // into `storage`
  AlignedArray<double> storage;
  std::vector<SimulationWorkspace> simulations;
};

}  // namespace ldps::flow
