// Prepares programs, and their sparse and reduction steps.
#include "backends/cuda/prepare.h"

#include <algorithm>

namespace ldps::cuda {
namespace {

// A reduction that needs more than kMaxLoadsInOneBlock loads per thread is split among blocks, with
// kLoadsPerPart each.
constexpr Index kMaxLoadsInOneBlock = 16, kLoadsPerPart = 8;

SparseStep prepare_sparse(ProgramBuilder& builder, const Sparse& sparse, Index size) {
  const std::span<const Dim> dims = sparse.x.dims;
  const Index inner = dims.back().size;
  const Address x = builder.get_address(sparse.x);
  const auto is_multiple_of_four = [](const Dim& dim) { return dim.stride % 4 == 0; };
  return {x,
          builder.upload(compute_offsets(dims.first(dims.size() - 2))),
          builder.upload(sparse.starts),
          builder.upload(sparse.columns),
          builder.upload(sparse.weights),
          Index(sparse.starts.size()) - 1,
          inner,
          int(size),
          int(dims[dims.size() - 2].stride),
          inner % 4 ? 1 : 4,
          inner % 4 == 0 && builder.is_aligned(x) &&
              std::all_of(dims.begin(), dims.end() - 1, is_multiple_of_four)};
}

ReduceStep prepare_reduction(ProgramBuilder& builder, const Reduction& reduction) {
  ReduceStep step{};
  step.kind = reduction.kind;
  step.eps = reduction.eps;
  step.a = builder.get_address(reduction.a);
  step.b = builder.get_address(reduction.b);
  step.first = builder.get_address(reduction.first);
  step.second = builder.get_address(reduction.second);
  step.outer = int(reduction.a.dims[0].size);
  step.rows = int(reduction.a.dims[1].size);
  step.runs = int(reduction.a.dims[2].size);
  step.run = int(reduction.a.dims[3].size);
  step.width =
      step.run % 4 == 0 && builder.is_aligned(step.a) && builder.is_aligned(step.b) ? 4 : 1;

  const auto round_thread_count = [](int requested, int limit) {
    return std::min(int(std::bit_ceil(unsigned(requested))), limit);
  };
  step.run_threads = round_thread_count(step.run / step.width, kThreadsPerBlock);
  const auto arrange_threads = [&](int consecutive_floats) {
    // Short runs are read together with adjacent ones, so that a row supplies `consecutive_floats`
    // values.
    const int adjacent_runs = round_thread_count(
        step.runs,
        round_thread_count(int(ceil_divide(consecutive_floats, step.run)), kThreadsPerBlock));
    const int row_threads = round_thread_count(
        step.rows, std::max(1, kThreadsPerBlock / step.run_threads / adjacent_runs));
    step.group_threads = kThreadsPerBlock / step.run_threads / row_threads;
    // A thread takes kThroughputItems consecutive steps at once, which must not span two runs.
    const Index run_steps = ceil_divide(step.run / step.width, step.run_threads);
    step.run_steps = run_steps == 1 ? 1 : round_up(run_steps, kThroughputItems);
    step.item_stride = run_steps == 1 ? std::min(row_threads, step.rows) * step.runs * step.run
                                      : step.run_threads * step.width;
    step.steps = int(ceil_divide(step.rows, row_threads)) * step.run_steps.size;
  };
  // One block per group needs no second stage. With several, full cache lines are faster.
  arrange_threads(8);
  step.parts = 1;
  if (step.steps <= kMaxLoadsInOneBlock) return step;
  arrange_threads(64);
  step.parts = int(std::min<Index>(ceil_divide(step.steps, kLoadsPerPart), kThreadsPerBlock));
  return step;
}

// Whether the block that reduces a group can also run `next` on that group's elements, as in a
// normalisation. `next` must not read another group's result, nor overwrite what other blocks still
// read.
bool can_fuse_after_reduction(const Storage& storage, const Reduction& reduction,
                              const Kernel& next) {
  if (next.main_op.index() != 0 || next.size != count_elements(reduction.a.dims)) return false;
  for (const Store& store : next.epilogue.stores) {
    for (const StridedView* operand :
         {&reduction.a, &reduction.b, &reduction.first, &reduction.second}) {
      if (storage.has_overlap(store.to, *operand)) return false;
    }
  }
  const auto& dims = reduction.a.dims;
  const Dim group_dims[] = {
      {dims[0].size, dims[2].size}, {dims[1].size, 0}, {dims[2].size, 1}, {dims[3].size, 0}};
  const Offsets groups = compute_offsets(group_dims);
  for (const StridedView& load : next.epilogue.loads) {
    for (const StridedView* result : {&reduction.first, &reduction.second}) {
      if (!storage.has_overlap(load, *result)) continue;
      if (load.offset != result->offset || compute_offsets(load.dims) != groups) return false;
    }
  }
  return true;
}

}  // namespace

Address ProgramBuilder::get_address(const StridedView& view) {
  if (view.space != MemorySpace::constant) return storage.get_address(view);
  const auto [low, high] = get_extent(view);
  const std::vector<float> values(plan.constants.begin() + low, plan.constants.begin() + high + 1);
  const Index first = view.offset - low;
  return {upload(values) + first, MemorySpace::constant, Precision::fp32, 4 * first};
}

bool ProgramBuilder::is_aligned(const Address& address) const {
  const Index stride = address.space == MemorySpace::input    ? input_floats
                       : address.space == MemorySpace::output ? output_floats
                                                              : 0;
  return address.byte_offset % (4 * get_element_bytes(address.format)) == 0 && stride % 4 == 0;
}

Program prepare_program(const std::vector<Kernel>& kernels, ProgramBuilder builder) {
  Program& program = builder.program;
  for (auto kernel = kernels.begin(); kernel != kernels.end(); ++kernel) {
    Step step{kernel->name, kernel->flops, ElementwiseStep{int(kernel->size)}, {}};
    const auto* reduction = std::get_if<Reduction>(&kernel->main_op);
    ResultLayout layout{kernel->size, kernel->size % 4 == 0, {}};
    if (reduction) {
      const ReduceStep main_op = prepare_reduction(builder, *reduction);
      step.main_op = main_op;
      layout.is_vectorized = main_op.width == 4;
      layout.items = {main_op.item_stride, false};
      program.max_elements = std::max(program.max_elements, count_elements(reduction->a.dims));
      if (main_op.parts == 1 && kernel + 1 != kernels.end() &&
          can_fuse_after_reduction(builder.storage, *reduction, kernel[1])) {
        step.name += " + " + (++kernel)->name;
      }
    } else if (const auto* sparse = std::get_if<Sparse>(&kernel->main_op)) {
      const SparseStep main_op = prepare_sparse(builder, *sparse, kernel->size);
      step.main_op = main_op;
      layout.is_vectorized = main_op.width == 4;
      layout.items = {main_op.width, false};
    } else if (kernel->main_op.index() != 0) {
      const GemmStep main_op = prepare_gemm(builder, *kernel);
      step.main_op = main_op;
      layout.is_vectorized =
          main_op.column_stride == 1 ? main_op.columns % 4 == 0 : main_op.width == 4;
      layout.items = main_op.item_layout;
    }
    step.epilogue = prepare_epilogue(builder, kernel->epilogue, layout, reduction);
    program.max_elements = std::max(program.max_elements, kernel->size);
    program.steps.push_back(std::move(step));
  }
  return std::move(program);
}

}  // namespace ldps::cuda
