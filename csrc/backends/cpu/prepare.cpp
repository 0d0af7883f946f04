// Prepares a program's kernels. Products and convolutions are in prepare_gemm.cpp.
#include "backends/cpu/prepare.h"

#include <algorithm>

#include "backends/cpu/prepare_epilogue.h"

namespace ldps::cpu {
namespace {

// Makes `sparse` the main op of `step`, in tasks of about two tiles.
void prepare_sparse(Step& step, const Sparse& sparse, const IsaKernels& isa) {
  const std::span<const Dim> dims = sparse.x.dims;
  const Index row_count = Index(sparse.starts.size()) - 1;
  const Index inner_size = dims.back().size;
  const Index lines_per_task = std::max<Index>(1, 2 * kTileSize / inner_size);
  step.main_op = SparseStep{.input = get_address(sparse.x),
                            .matrix = &sparse,
                            .outer_offsets = compute_offsets(dims.first(dims.size() - 2)),
                            .row_count = row_count,
                            .inner_size = inner_size,
                            .column_stride = dims[dims.size() - 2].stride,
                            .lines_per_task = lines_per_task};
  step.task_count = ceil_divide(step.kernel->size / inner_size, lines_per_task);
  step.workspace_size += lines_per_task * inner_size + isa.lane_count;
  const auto nonzeros_per_row = sparse.columns.size() / row_count;
  step.estimated_cycles += double(step.kernel->size) * (1 + nonzeros_per_row) / isa.lane_count * 2;
}

// Makes `reduction` the main op of steps.back(). If it has several rows, also appends the step that
// combines the partial results, which are kept in Space::scratch at `free_scratch_offset`.
void prepare_reduction(std::vector<Step>& steps, const Reduction& reduction, const IsaKernels& isa,
                       Index free_scratch_offset) {
  constexpr double kCyclesPerGroup = 30;
  const auto& dims = reduction.a.dims;
  ReduceStep reduce{.phase = ReduceStep::Phase::single_row,
                    .kind = reduction.kind,
                    .a = get_address(reduction.a),
                    .b = get_address(reduction.b),
                    .first_output = get_address(reduction.first),
                    .second_output = get_address(reduction.second),
                    .partial_results = {MemorySpace::scratch, free_scratch_offset},
                    .outer_count = dims[0].size,
                    .row_count = dims[1].size,
                    .run_count = dims[2].size,
                    .run_length = dims[3].size,
                    .rows_per_block = 1,
                    .epsilon = reduction.eps};
  const Index column_count = reduce.run_count * reduce.run_length;
  Step& step = steps.back();
  step.estimated_cycles = double(count_elements(dims)) / isa.lane_count * 2;
  if (reduce.row_count == 1) {
    step.task_count = reduce.outer_count * reduce.run_count;
    step.estimated_cycles += kCyclesPerGroup * step.task_count;
    step.main_op = reduce;
    return;
  }
  // Blocks are short enough to sum accurately in float32; they are combined in double precision.
  reduce.rows_per_block = std::clamp<Index>(ceil_divide(reduce.row_count, 2), 16, 512);
  reduce.phase = ReduceStep::Phase::partial;
  step.task_count = reduce.outer_count * ceil_divide(reduce.row_count, reduce.rows_per_block);
  step.scratch_size = free_scratch_offset + step.task_count * 2 * column_count;
  step.workspace_size = column_count + isa.lane_count;
  step.main_op = reduce;

  reduce.phase = ReduceStep::Phase::combine;
  steps.push_back({.kernel = step.kernel,
                   .main_op = reduce,
                   .epilogue = {},
                   .task_count = reduce.outer_count,
                   .estimated_cycles = double(step.task_count * column_count)});
}

// Returns `elementwise` with the main op's result in place of load `load_index`.
Elementwise replace_load_with_main_op(Elementwise elementwise, int load_index) {
  const auto renumber = [&](int& value) {
    value = value == 1 + load_index ? 0 : value - (value > 1 + load_index);
  };
  elementwise.loads.erase(elementwise.loads.begin() + load_index);
  for (Instruction& instruction : elementwise.code) {
    for (int& argument : instruction.arguments) renumber(argument);
  }
  for (Store& store : elementwise.stores) renumber(store.value);
  return elementwise;
}

// Prepares `step`, whose kernel has no main op. A transposed load becomes its main op, since
// gathering it element by element is several times slower.
void prepare_elementwise(Step& step, const IsaKernels& isa) {
  const Kernel& kernel = *step.kernel;
  const auto& loads = kernel.epilogue.loads;
  const auto transposed = std::ranges::find_if(loads, [&](const StridedView& load) {
    if (load.dims.size() < 2) return false;
    const Dim rows = load.dims[load.dims.size() - 2], columns = load.dims.back();
    return rows.stride == 1 && columns.stride > 1 && 4 * rows.size >= isa.lane_count &&
           columns.size >= isa.lane_count;
  });
  if (transposed == loads.end()) {
    step.main_op = ElementwiseStep{.element_count = kernel.size, .elements_per_task = kTileSize};
    step.task_count = ceil_divide(kernel.size, kTileSize);
    return;
  }
  const std::span<const Dim> dims = transposed->dims;
  TransposeStep transpose{.input = get_address(*transposed),
                          .outer_offsets = compute_offsets(dims.first(dims.size() - 2)),
                          .row_count = dims[dims.size() - 2].size,
                          .column_count = dims.back().size,
                          .column_stride = dims.back().stride};
  step.epilogue =
      prepare_epilogue(replace_load_with_main_op(kernel.epilogue, int(transposed - loads.begin())));
  step.workspace_size =
      step.epilogue.workspace_size + isa.lane_count * TransposeStep::kColumnsPerTask;
  step.task_count = Index(transpose.outer_offsets.size()) *
                    ceil_divide(transpose.row_count, isa.lane_count) *
                    ceil_divide(transpose.column_count, TransposeStep::kColumnsPerTask);
  step.main_op = std::move(transpose);
}

// Returns the approximate cost of `elementwise` in cycles per SIMD vector.
double estimate_cycles_per_vector(const Elementwise& elementwise) {
  return double(3 * elementwise.code.size() + elementwise.loads.size() +
                2 * elementwise.stores.size());
}

}  // namespace

std::vector<Step> prepare_program(const std::vector<Kernel>& program, const PrepareContext& context,
                                  Index free_scratch_offset) {
  const IsaKernels& isa = context.isa;
  std::vector<Step> steps;
  for (const Kernel& kernel : program) {
    Step& step = steps.emplace_back(Step{&kernel, {}, prepare_epilogue(kernel.epilogue)});
    step.workspace_size = step.epilogue.workspace_size;
    step.estimated_cycles =
        double(kernel.size) / isa.lane_count * estimate_cycles_per_vector(kernel.epilogue);
    if (const auto* product = std::get_if<Gemm>(&kernel.main_op)) {
      prepare_product(step, *product, context);
    } else if (const auto* conv = std::get_if<Convolution>(&kernel.main_op)) {
      prepare_convolution(step, *conv, context);
    } else if (const auto* sparse = std::get_if<Sparse>(&kernel.main_op)) {
      prepare_sparse(step, *sparse, isa);
    } else if (const auto* reduction = std::get_if<Reduction>(&kernel.main_op)) {
      prepare_reduction(steps, *reduction, isa, free_scratch_offset);
    } else {
      prepare_elementwise(step, isa);
    }
  }
  schedule_prefetches(steps, context);
  return steps;
}

}  // namespace ldps::cpu
