// Turns a plan's kernels into steps, with their tables and weights on the current GPU.
#pragma once

#include "backends/cuda/steps.h"
#include "backends/cuda/storage.h"
#include "backends/weight_cache.h"

namespace ldps::cuda {

struct Program {
  std::vector<Step> steps;
  std::vector<std::shared_ptr<const void>> memory;
  Index max_elements = 1;  // the largest element count of a step, for one sample
};

// A GEMM's constant operand on the device, divided by `scale`. The program that packed it owns it.
struct PackedWeights {
  const void* fragments;
  float scale = 1;
};

// State for preparing one program. `input_floats` and `output_floats` are per sample.
struct ProgramBuilder {
  // Copies `values` to the device, for the program's lifetime.
  template <class T>
  T* upload(const std::vector<T>& values) {
    const auto copy = copy_to_device<T>(values);
    program.memory.emplace_back(copy, copy.get());
    return copy.get();
  }

  // Returns the device address of `view`, and uploads its values if it is a constant.
  Address get_address(const StridedView& view);
  // Whether `address` is aligned to four elements in every sample.
  bool is_aligned(const Address& address) const;

  const Plan& plan;
  const Storage& storage;
  WeightCache<PackedWeights>& weight_cache;
  Index input_floats, output_floats;
  Precision precision;
  Program program{};
};

// Converts `kernels` to steps, fusing a reduction with the next kernel where possible.
Program prepare_program(const std::vector<Kernel>& kernels, ProgramBuilder builder);

#define LDPS_ARITY(name, arguments) arguments,
inline constexpr int kArity[] = {LDPS_FUNCTIONS(LDPS_ARITY)};
#undef LDPS_ARITY

// The order in which a main op passes its results to the epilogue.
struct ResultLayout {
  Index size;                       // results per sample
  bool is_vectorized;               // they come in complete, aligned groups of four
  std::optional<ItemLayout> items;  // if empty, any aligned layout is possible
};

// accumulator = function(operands[0], operands[1], operands[2]), then stored to operands[3].
struct Operation {
  OperandRef operands[4];
  Function function;
  int result_slot;  // the slot that receives the result, or −1
};

// An epilogue's operations and memory accesses, on the host.
struct ScheduledEpilogue {
  std::span<const Operation> code;
  std::span<const Transfer> transfers;  // the loads, then the stores
  std::span<const IndexTerm> terms;
  int load_count, slot_count;
};

// If `reduction` is not null, the epilogue is fused with it and reads its results from registers.
Epilogue prepare_epilogue(ProgramBuilder& builder, const Elementwise& epilogue,
                          const ResultLayout& layout, const Reduction* reduction);
ThroughputCode prepare_throughput_code(ProgramBuilder& builder, const ScheduledEpilogue& epilogue,
                                       const ResultLayout& layout);
GemmStep prepare_gemm(ProgramBuilder& builder, const Kernel& kernel);

// Returns the operand that `kernel` rounds anyway and could read as 16-bit vectors, given a buffer
// aligned to eight elements; otherwise null.
const StridedView* find_rounded_operand(const Plan& plan, const Kernel& kernel);

}  // namespace ldps::cuda
