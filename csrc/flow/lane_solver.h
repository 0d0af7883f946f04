// The part of a Solver that is compiled once for each instruction set, from lanes/.
#pragma once

#include "flow/solver.h"
#include "flow/workspace.h"

namespace ldps::flow {

// Each method implements the one of Solver with its name.
class LaneSolver {
 public:
  LaneSolver();
  virtual ~LaneSolver();

  virtual void predict(int sample_count, InputRows theta, OutputRows states) = 0;
  virtual Status get_status(int sample) const = 0;
  virtual double get_wetness(int sample) const = 0;
  virtual void compute_vjp(InputRows d_states, OutputRows d_theta, InputRows d_wetness) = 0;
  virtual void compute_jvp(InputRows d_theta, OutputRows d_states, OutputRows d_wetness) = 0;
  virtual void reset(LaneMask lanes) = 0;
};

// The caller owns the result. Both arguments must outlive it.
using LaneSolverFactory = LaneSolver*(const PreparedProblem& problem, Workspace& workspace);
// clang-format off
namespace portable { LaneSolverFactory create_lane_solver; }
namespace avx2 { LaneSolverFactory create_lane_solver; }
namespace avx512 { LaneSolverFactory create_lane_solver; }
// clang-format on

}  // namespace ldps::flow
