#include "flow/sparse/sparse_solver.h"

#include <algorithm>

#include "backends/cpu/pool.h"
#include "flow/sparse/symbolic.h"

namespace ldps::flow {

// Indexed by FactorPrecision.
namespace portable {
extern const SparseKernels kSparseKernels[2];
}
namespace avx2 {
extern const SparseKernels kSparseKernels[2];
}
namespace avx512 {
extern const SparseKernels kSparseKernels[2];
}

namespace {

const SparseKernels* get_sparse_kernels(const FactorOptions& options) {
#if defined(__x86_64__)
  if (options.isa == Isa::avx512) return &avx512::kSparseKernels[int(options.precision)];
  if (options.isa == Isa::avx2) return &avx2::kSparseKernels[int(options.precision)];
#endif
  return &portable::kSparseKernels[int(options.precision)];
}

// Factors hold, for each vector of lanes in turn, the lower factor and, if it differs, the upper.
struct FactorLayout {
  FactorLayout(const SymbolicFactors& symbolic, const FactorOptions& options)
      : vector_count(options.precision == FactorPrecision::fp64 ? 2 : 1),
        lanes_per_vector(get_lane_count(options.isa) / vector_count),
        triangle_count(options.is_symmetric ? 1 : 2) {
    const std::size_t entry_bytes = get_lane_count(options.isa) * sizeof(float);
    upper_offset = (triangle_count - 1) * symbolic.factor_size * entry_bytes;
    bytes_per_vector = triangle_count * symbolic.factor_size * entry_bytes;
    workspace_bytes = entry_bytes * (symbolic.order.size() + triangle_count * symbolic.stack_size);
  }

  int count_used_vectors(int used_lane_count) const {
    return used_lane_count > lanes_per_vector ? vector_count : 1;
  }

  int vector_count, lanes_per_vector, triangle_count;
  std::size_t upper_offset, bytes_per_vector, workspace_bytes;
};

}  // namespace

SparsePattern::SparsePattern(std::int32_t node_count, std::span<const std::int32_t> first,
                             std::span<const std::int32_t> second)
    : symbolic_(std::make_shared<SymbolicFactors>(node_count, first, second)) {}

FactorCost SparsePattern::estimate_cost(const FactorOptions& options) const {
  const FactorLayout layout(*symbolic_, options);
  return {.factorize_flops = 2 * layout.triangle_count * symbolic_->multiply_add_count,
          .solve_flops = 4 * double(symbolic_->factor_size),
          .factor_bytes = double(layout.vector_count * layout.bytes_per_vector),
          .workspace_bytes = double(layout.workspace_bytes)};
}

SparseSolver::SparseSolver(const SparsePattern& pattern, const FactorOptions& options)
    : pattern_(pattern),
      options_(options),
      kernels_(get_sparse_kernels(options)),
      workspace_(
          allocate_aligned_bytes(FactorLayout(*pattern.symbolic_, options).workspace_bytes)) {}

Factors SparseSolver::allocate_factors() const {
  const FactorLayout layout(*pattern_.symbolic_, options_);
  Factors factors;
  factors.values_ = allocate_aligned_bytes(layout.vector_count * layout.bytes_per_vector);
  return factors;
}

LaneMask SparseSolver::factorize(const MatrixValues& matrix, Factors& factors, int used_lane_count,
                                 double* x) {
  const cpu::ScopedFloatMode float_mode;
  const FactorLayout layout(*pattern_.symbolic_, options_);
  const double* lower = options_.is_symmetric ? matrix.upper : matrix.lower;
  const EliminationSchedule schedule = pattern_.symbolic_->get_schedule();
  LaneMask failed = 0;
  for (int i = 0; i < layout.count_used_vectors(used_lane_count); ++i) {
    const int lane = i * layout.lanes_per_vector;
    const int edge_lane = schedule.entry_count == 0 ? 0 : lane;  // pointers may be null
    std::byte* factor = factors.values_.get() + i * layout.bytes_per_vector;
    std::byte* upper_factor = factor + layout.upper_offset;
    failed |= kernels_->factorize(schedule, matrix.column_sums + lane, matrix.upper + edge_lane,
                                  lower + edge_lane, factor, upper_factor, x ? x + lane : nullptr,
                                  workspace_.get())
              << lane;
    if (x) kernels_->substitute(schedule, nullptr, upper_factor, x + lane, workspace_.get());
  }
  return failed & ((LaneMask{1} << used_lane_count) - 1);
}

void SparseSolver::solve(const Factors& factors, double* x, int used_lane_count) {
  substitute(factors, x, used_lane_count, false);
}

void SparseSolver::solve_transposed(const Factors& factors, double* x, int used_lane_count) {
  substitute(factors, x, used_lane_count, true);
}

void SparseSolver::substitute(const Factors& factors, double* x, int used_lane_count,
                              bool is_transposed) {
  const cpu::ScopedFloatMode float_mode;
  const FactorLayout layout(*pattern_.symbolic_, options_);
  for (int i = 0; i < layout.count_used_vectors(used_lane_count); ++i) {
    const std::byte* forward = factors.values_.get() + i * layout.bytes_per_vector;
    const std::byte* backward = forward + layout.upper_offset;
    if (is_transposed) std::swap(forward, backward);
    kernels_->substitute(pattern_.symbolic_->get_schedule(), forward, backward,
                         x + i * layout.lanes_per_vector, workspace_.get());
  }
}

}  // namespace ldps::flow
