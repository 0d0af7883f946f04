// All CPU kernels, compiled once per instruction set into the namespace LDPS_ISA.
//
// Kernels must not call library templates other than trivial accessors: the linker keeps a single
// instantiation of each, which may be one compiled for an instruction set that the processor lacks.
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/reduce.h"
#include "backends/cpu/kernels/sparse.h"
#include "backends/cpu/kernels/transpose.h"
#include "backends/cpu/kernels/vectors.h"
#include "backends/cpu/kernels/winograd.h"

namespace ldps::cpu::LDPS_ISA {

// Implements IsaKernels::run_step.
static void run_step(const Step& step, const BasePointers& bases, float* workspace,
                     Index task_begin, Index task_end) {
  for (const void* line : step.next_step_lines) prefetch_line(line);
  const EpilogueRunner epilogue(step.epilogue, bases, workspace);
  Prefetcher prefetcher(step);
  const TaskContext context{
      bases, epilogue, prefetcher, workspace + step.epilogue.workspace_size, task_begin, task_end};
  std::visit([&](const auto& main_op) { run_tasks(main_op, context); }, step.main_op);
}

extern const IsaKernels kKernels;
const IsaKernels kKernels{.name = LDPS_ISA_NAME,
                          .lane_count = kLanes,
                          .max_panel_vectors = kMaxPanelVectors,
                          .multiply_adds_per_prefetch = kMultiplyAddsPerPrefetch,
                          .run_step = run_step,
                          .apply_function = apply_function,
                          .axpby = axpby,
                          .gemv = gemv,
                          .gemv_transposed = gemv_transposed};

}  // namespace ldps::cpu::LDPS_ISA
