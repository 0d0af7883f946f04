// Decides what each step of a program prefetches (see kernels/prefetcher.h).
#include <algorithm>
#include <set>

#include "backends/cpu/prepare.h"

namespace ldps::cpu {
namespace {

constexpr Index kFloatBytes = sizeof(float);

// A step's weights, and the bytes that its microkernels can prefetch in all.
struct WeightStream {
  MemoryRange weights{};
  Index prefetch_capacity = 0;
};

WeightStream describe_weights(const Step& step, const IsaKernels& isa) {
  // The margin accounts for tiles that reach the end of a range, and so prefetch fewer lines.
  const Index multiply_adds_per_line = isa.multiply_adds_per_prefetch + 2;
  const auto estimate_capacity = [&](Index row_count, Index matrix_size) {
    const Index multiply_add_count = row_count * matrix_size / isa.lane_count;
    return row_count < 4 ? 0 : multiply_add_count / multiply_adds_per_line * kCacheLineBytes;
  };
  if (const auto* conv = std::get_if<WinogradStep>(&step.main_op)) {
    return {{conv->packed_weights.get(), conv->packed_weight_size * kFloatBytes},
            estimate_capacity(conv->tile_count, conv->packed_weight_size)};
  }
  if (const auto* gemm = std::get_if<GemmStep>(&step.main_op)) {
    const Index size = gemm->batch_count * gemm->tap_count * gemm->tap_depth * gemm->n;
    return {{gemm->packed_b.get(), gemm->packed_b_size * kFloatBytes},
            gemm->uses_dot_products ? 0 : estimate_capacity(gemm->m, size)};
  }
  return {};
}

// Lists the contiguous operands that are large, or that are constant or saved and that no earlier
// step has accessed.
void find_uncached_operands(std::vector<Step>& steps) {
  std::set<std::pair<MemorySpace, Index>> accessed;
  for (Step& step : steps) {
    Epilogue& epilogue = step.epilogue;
    for (const auto* operands : {&epilogue.loads, &epilogue.stores}) {
      for (const EpilogueOperand& operand : *operands) {
        if (!operand.is_contiguous() || operand.period) continue;
        const auto [space, offset] = operand.base;
        const bool is_first_access = accessed.emplace(space, offset).second;
        const bool is_persistent = space == MemorySpace::saved || space == MemorySpace::constant;
        if ((operand.run_length >= kPrefetchThreshold || (is_first_access && is_persistent)) &&
            epilogue.uncached_operands.size() < kMaxUncachedOperands) {
          epilogue.uncached_operands.push_back(operand.base);
        }
      }
    }
  }
}

// Returns the cache lines of `step`, of its epilogue's tables and of its biases. Reading them is a
// chain of dependent cache misses, which is significant in a step of a few microseconds.
std::vector<const void*> list_descriptor_lines(const Step& step, const Plan& plan) {
  constexpr size_t kMaxArrayBytes = 8 * kCacheLineBytes;
  std::vector<const void*> lines;
  const auto add_array = [&](const auto& array) {
    const auto bytes = std::as_bytes(std::span(array));
    for (size_t i = 0; i < std::min(bytes.size(), kMaxArrayBytes); ++i) {
      if (i == 0 || std::uintptr_t(&bytes[i]) % kCacheLineBytes == 0) lines.push_back(&bytes[i]);
    }
  };
  const Epilogue& epilogue = step.epilogue;
  add_array(std::span(&step, 1));
  add_array(step.prefetch_ranges);
  add_array(step.next_step_lines);
  add_array(epilogue.loops);
  add_array(epilogue.uncached_operands);
  add_array(epilogue.tile_offsets);
  for (const auto* operands : {&epilogue.loads, &epilogue.stores}) {
    add_array(*operands);
    for (const EpilogueOperand& operand : *operands) {
      add_array(operand.run_offsets);
      if (operand.period && operand.base.space == MemorySpace::constant) {
        const auto constants = std::span(plan.constants).subspan(operand.base.offset);
        add_array(constants.first(std::min<size_t>(operand.period, constants.size())));
      }
    }
  }
  if (const auto* gemm = std::get_if<GemmStep>(&step.main_op)) {
    add_array(gemm->a_offsets);
    add_array(gemm->b_batch_offsets);
  }
  return lines;
}

}  // namespace

// Weights are prefetched as late as possible, so the steps are visited in reverse order.
void schedule_prefetches(std::vector<Step>& steps, const PrepareContext& context) {
  // Data that is prefetched further ahead could be evicted before its use.
  constexpr Index kMaxPendingBytes = 320 << 10;
  find_uncached_operands(steps);
  std::vector<MemoryRange> pending;  // in order of use
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (step != steps.rbegin())
      step->next_step_lines = list_descriptor_lines(step[-1], context.plan);
    auto [weights, capacity] = describe_weights(*step, context.isa);
    // A step streams its own weights if it can, except for their start.
    const Index streamed_bytes =
        std::clamp<Index>(weights.byte_count - 2 * kWeightLookahead * kFloatBytes, 0, capacity);
    capacity -= streamed_bytes +
                Index(step->epilogue.uncached_operands.size()) * step->kernel->size * kFloatBytes;
    while (capacity > 0 && !pending.empty() && step->prefetch_ranges.size() < kMaxPrefetchRanges) {
      MemoryRange& range = pending.front();
      const Index byte_count = std::min(capacity, range.byte_count);
      range.byte_count -= byte_count;
      capacity -= byte_count;
      step->prefetch_ranges.push_back(
          {static_cast<const char*>(range.data) + range.byte_count, byte_count});
      if (range.byte_count == 0) pending.erase(pending.begin());
    }
    if (weights.data) {
      pending.insert(pending.begin(), {weights.data, weights.byte_count - streamed_bytes});
    }
    if (const auto* gemm = std::get_if<GemmStep>(&step->main_op); gemm && !gemm->a_row_stride) {
      const Index byte_count = Index(gemm->a_offsets.size() * sizeof(std::int32_t));
      pending.insert(pending.begin(), {gemm->a_offsets.data(), byte_count});
    }
    Index available_bytes = kMaxPendingBytes;
    for (MemoryRange& range : pending) {
      range.byte_count = std::min(range.byte_count, available_bytes);
      available_bytes -= range.byte_count;
    }
    std::erase_if(pending, [](const MemoryRange& range) { return range.byte_count == 0; });
  }
}

}  // namespace ldps::cpu
