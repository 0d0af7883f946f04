// Decides which of a network's buffers store 16-bit values. Most kernels are memory-bound, so
// halving a buffer nearly halves its cost. Such a buffer uses the first half of its allocation in
// the plan.
#pragma once

#include <limits>
#include <map>

#include "backends/cuda/steps.h"

namespace ldps::cuda {

// Returns the offsets of the first and the last float that `view` touches.
std::pair<Index, Index> get_extent(const StridedView& view);

// Returns the precision of a program, on a backend of `precision`. Tangents and cotangents can be
// of any size, far beyond fp16's range; bf16 has float32's.
inline Precision get_program_precision(ProgramKind kind, Precision precision) {
  return kind != ProgramKind::forward && precision == Precision::fp16 ? Precision::bf16 : precision;
}

class Storage {
 public:
  Storage(const Plan& plan, const Network& network, Precision precision);

  Address get_address(const StridedView& view) const;  // `view` must not be a constant
  bool has_overlap(const StridedView& a, const StridedView& b) const;

 private:
  struct Buffer {
    Index start = std::numeric_limits<Index>::max();
    Precision format = Precision::fp32;  // of the program that writes it
    bool in_normalisation = false;       // normalised values, or their tangent or cotangent
    bool read_by_derivative_arithmetic = false, needs_fp32 = false;
  };

  Buffer& record_access(const StridedView& view);
  void analyze_program(const Plan& plan, const std::vector<Kernel>& kernels, Precision precision,
                       bool is_derivative);

  std::map<std::pair<MemorySpace, Index>, Buffer> buffers_;
};

}  // namespace ldps::cuda
