// A sparse direct solver for many matrices with one pattern, with one matrix in each SIMD lane.
//
//   const SparsePattern pattern(node_count, first, second);  // once; shared between threads
//   SparseSolver solver(pattern, {isa, FactorPrecision::fp32, /*is_symmetric=*/true});
//   Factors factors = solver.allocate_factors();
//   const LaneMask failed = solver.factorize({column_sums, upper, upper}, factors);
//   solver.solve(factors, x);
//
// All numeric arguments are arrays double[entries][lane_count], aligned to 64 bytes, and indexed by
// the caller's node and edge numbers. A lane's result depends on neither its index nor other lanes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "flow/aligned_array.h"
#include "flow/isa.h"

namespace ldps::flow {

struct SymbolicFactors;
struct SparseKernels;

using LaneMask = std::uint32_t;  // bit i stands for lane i

enum class FactorPrecision { fp32, fp64 };

struct FactorOptions {
  Isa isa;
  FactorPrecision precision;
  bool is_symmetric;  // LDLᵀ if true; otherwise LU without pivoting, at twice the cost
};

struct FactorCost {
  double factorize_flops, solve_flops;   // for one lane
  double factor_bytes, workspace_bytes;  // of one Factors and one SparseSolver, with all lanes
};

// The fill-reducing order and the symbolic factorisation of a graph. Immutable, and cheap to copy.
class SparsePattern {
 public:
  // Edge e joins the distinct nodes first[e] and second[e]. Values of repeated edges are summed.
  // Throws Error if a node is out of range, or a factor would have more than 2³⁰ entries.
  SparsePattern(std::int32_t node_count, std::span<const std::int32_t> first,
                std::span<const std::int32_t> second);

  FactorCost estimate_cost(const FactorOptions& options) const;

 private:
  friend class SparseSolver;
  std::shared_ptr<const SymbolicFactors> symbolic_;
};

// A matrix A, given by its column sums instead of its diagonal.
//
// Flow between cells conserves mass, so only storage and boundaries contribute to a column sum. If
// the sums are ≥ 0 and the off-diagonal entries ≤ 0, elimination then adds only terms of one sign
// (Grassmann, Taksar and Heyman, 1985), and the factors are accurate to a few roundings at any
// contrast of conductances. Other signs are allowed, without that guarantee.
struct MatrixValues {
  const double* column_sums;  // [nodes]: Σ_i A(i, j), including the diagonal
  const double* upper;        // [edges]: A(first[e], second[e])
  const double* lower;        // [edges]: A(second[e], first[e]); not read if A is symmetric
};

// The numeric factors of one matrix in each lane. Valid for any solver with the same pattern and
// options, once `factorize` has filled them. Move-only.
class Factors {
 private:
  friend class SparseSolver;
  AlignedBytes values_;
};

// The workspace of one thread. Only the constructor and allocate_factors() allocate.
class SparseSolver {
 public:
  SparseSolver(const SparsePattern& pattern, const FactorOptions& options);

  Factors allocate_factors() const;

  // Returns the lanes with a pivot that is not positive and finite; their solutions are arbitrary.
  // Lanes from `used_lane_count` on may be skipped, here and in solves, and are never reported.
  // If `x` is given, has the effect of a subsequent solve(x), with one pass less over the factors.
  LaneMask factorize(const MatrixValues& matrix, Factors& factors, int used_lane_count = 16,
                     double* x = nullptr);

  // Overwrite x[nodes] with A⁻¹x and A⁻ᵀx.
  void solve(const Factors& factors, double* x, int used_lane_count = 16);
  void solve_transposed(const Factors& factors, double* x, int used_lane_count = 16);

 private:
  void substitute(const Factors& factors, double* x, int used_lane_count, bool is_transposed);

  SparsePattern pattern_;
  FactorOptions options_;
  const SparseKernels* kernels_;
  AlignedBytes workspace_;
};

}  // namespace ldps::flow
