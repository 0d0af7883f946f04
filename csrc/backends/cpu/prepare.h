// Converts a plan's kernels into steps, once, when a backend is created.
#pragma once

#include <vector>

#include "backends/cpu/steps.h"
#include "backends/weight_cache.h"
#include "plan/plan.h"

namespace ldps::cpu {

// The plan that holds the weights, and the instruction set and precision to prepare them for.
struct PrepareContext {
  const Plan& plan;
  const IsaKernels& isa;
  bool use_bf16;
  mutable BlockAllocator weight_allocator{};
  // The first step that packed each set of weights.
  mutable WeightCache<GemmStep> gemm_weights{};
  mutable WeightCache<WinogradStep> winograd_weights{};
};

inline Address get_address(const StridedView& access) { return {access.space, access.offset}; }

// Returns the steps that execute `program`. Steps may keep temporaries in Space::scratch from
// `free_scratch_offset` onwards, which the program itself must not use.
std::vector<Step> prepare_program(const std::vector<Kernel>& program, const PrepareContext& context,
                                  Index free_scratch_offset);

// Sets what each of `steps`, which form one program, prefetches.
void schedule_prefetches(std::vector<Step>& steps, const PrepareContext& context);

// Each sets the main op and task count of `step`, and adds to its workspace size and cost estimate.
void prepare_product(Step& step, const Gemm& product, const PrepareContext& context);
void prepare_convolution(Step& step, const Convolution& conv, const PrepareContext& context);

}  // namespace ldps::cpu
