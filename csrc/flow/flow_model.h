// The flow solver as the CPU backend's forward model. A row of a batch is a SIMD lane.
#pragma once

#include "backends/cpu/batch_solver.h"

namespace ldps::flow {

// Parses the flow problem of `plan`. Throws unless it fits the manifest and this machine's memory.
std::shared_ptr<const cpu::BatchSolver> load_batch_solver(const Plan& plan, const std::string& isa);

}  // namespace ldps::flow
