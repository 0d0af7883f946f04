// Runs a kernel's epilogue one tile at a time. Contiguous operands are accessed in place; the
// others are copied through the workspace.
#pragma once

#include "backends/cpu/kernels/fused_loops.h"
#include "backends/cpu/kernels/prefetcher.h"
#include "backends/cpu/kernels/strided_copy.h"

namespace ldps::cpu::LDPS_ISA {

// Runs an Epilogue on one thread. `begin` and `count` select a range of the main op's results, by
// their row-major index.
class EpilogueRunner {
 public:
  // Fills the tiles of the periodic loads, repeating each so that a tile can start at any phase.
  // `workspace` must hold epilogue.workspace_size floats.
  EpilogueRunner(const Epilogue& epilogue, const BasePointers& bases, float* workspace)
      : epilogue_(epilogue), bases_(bases), workspace_(workspace) {
    for (const EpilogueOperand& operand : epilogue.loads) {
      if (!operand.period) continue;
      float* tile = get_tile(operand.value_index);
      gather_tile(tile, operand, operand.base.resolve(bases), 0, operand.period);
      const Index required_size = kTileSize + operand.period;
      if (operand.period == 1) {
        const Vec value = splat(*tile);
        for (Index i = 0; i < kTileSize; i += kLanes) store(tile + i, value);
        continue;
      }
      for (Index size = operand.period; size < required_size; size *= 2) {
        copy_floats(tile + size, tile, min_index(size, required_size - size));
      }
    }
  }

  // Returns the output buffer if the main op may write to it and skip the epilogue; otherwise null.
  float* get_direct_output() const {
    return epilogue_.is_plain_store ? epilogue_.stores[0].base.resolve(bases_) : nullptr;
  }

  // Makes elements [begin, end) of the uncached operands pending in `prefetcher`.
  void prefetch_operands(Prefetcher& prefetcher, Index begin, Index end) const {
    int stream_index = Prefetcher::kFirstOperandStream;
    for (const Address& address : epilogue_.uncached_operands) {
      const float* operand = address.resolve(bases_);
      prefetcher.advance_stream(stream_index++, operand + begin, operand + end);
    }
  }

  // Runs the epilogue on the range. `results` holds the main op's `count` results and must be
  // readable for one SIMD vector past them. It is null if the kernel has no main op.
  void run_range(Index begin, Index count, float* results) const {
    for (Index offset = 0; offset < count; offset += kTileSize) {
      run_tile(begin + offset, min_index(kTileSize, count - offset),
               results ? results + offset : nullptr);
    }
  }

 private:
  float* get_tile(int value_index) const {
    return workspace_ + epilogue_.tile_offsets[value_index];
  }

  // Returns the address of the range in `operand` if it is contiguous and `count` is a multiple of
  // kLanes, so that the loops can access it in place; otherwise null.
  LDPS_INLINE float* get_in_place_pointer(const EpilogueOperand& operand, Index begin,
                                          Index count) const {
    if (operand.stride != 1 || count % kLanes != 0 || count > operand.run_length) return nullptr;
    if (operand.run_offsets.size() == 1) return operand.base.resolve(bases_) + begin;
    const Index index_in_run = begin % operand.run_length;
    if (index_in_run + count > operand.run_length) return nullptr;
    return operand.base.resolve(bases_) + operand.run_offsets[begin / operand.run_length] +
           index_in_run;
  }

  // Implements run_range for `count` <= kTileSize.
  void run_tile(Index begin, Index count, float* results) const {
    ValuePointer* values = reinterpret_cast<ValuePointer*>(workspace_);
    const int first_computed = 1 + int(epilogue_.loads.size());
    const int value_count = int(epilogue_.tile_offsets.size());
    // Unused operands refer to value 0, so its pointer must be valid even without a main op.
    values[0] = results ? results : workspace_;
    for (const EpilogueOperand& operand : epilogue_.loads) {
      if (operand.period) {
        values[operand.value_index] =
            get_tile(operand.value_index) + std::uint32_t(begin) % std::uint32_t(operand.period);
      } else {
        values[operand.value_index] = get_in_place_pointer(operand, begin, count);
        if (values[operand.value_index]) continue;
        float* base = operand.base.resolve(bases_);
        float* tile = get_tile(operand.value_index);
        values[operand.value_index] = tile;
        gather_tile(tile, operand, base, begin, count);
      }
    }
    for (int i = first_computed; i < value_count; ++i) values[i] = get_tile(i);
    // Compute stored values directly in their destination where possible.
    for (const EpilogueOperand& operand : epilogue_.stores) {
      float* destination = operand.value_index >= first_computed
                               ? get_in_place_pointer(operand, begin, count)
                               : nullptr;
      if (destination) values[operand.value_index] = destination;
    }
    for (const FusedLoop& loop : epilogue_.loops) run_fused_loop(loop, values, count);
    for (const EpilogueOperand& operand : epilogue_.stores) {
      if (values[operand.value_index] != get_in_place_pointer(operand, begin, count)) {
        scatter_tile(values[operand.value_index], operand, operand.base.resolve(bases_), begin,
                     count);
      }
    }
  }

  const Epilogue& epilogue_;
  const BasePointers& bases_;
  float* workspace_;
};

// The arguments with which one thread runs tasks [task_begin, task_end) of a step. Each kind of
// main op has an overload of run_tasks that takes it.
struct TaskContext {
  const BasePointers& bases;
  const EpilogueRunner& epilogue;
  Prefetcher& prefetcher;
  float* workspace;  // the main op's part of the thread's workspace
  Index task_begin;
  Index task_end;
};

inline void run_tasks(const ElementwiseStep& step, const TaskContext& context) {
  const Index begin = context.task_begin * step.elements_per_task;
  const Index end = min_index(context.task_end * step.elements_per_task, step.element_count);
  context.epilogue.run_range(begin, end - begin, nullptr);
}

}  // namespace ldps::cpu::LDPS_ISA
