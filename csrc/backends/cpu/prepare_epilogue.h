// Compiles a kernel's element-wise code to fused loops, and lays out its workspace.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "backends/cpu/prepare.h"

namespace ldps::cpu {

// Returns the operand that loads or stores value `value_index` through `access`. An access that is
// broadcast along its outermost axis becomes periodic, if the period is at most four tiles.
inline EpilogueOperand make_epilogue_operand(const StridedView& access, int value_index) {
  std::span<const Dim> dims = access.dims;
  EpilogueOperand operand{.base = get_address(access),
                          .run_length = 1,
                          .stride = 0,
                          .run_offsets = {0},
                          .period = 0,
                          .value_index = value_index};
  if (dims.empty() || dims.front().stride == 0) {
    const auto period_dims = dims.subspan(dims.empty() ? 0 : 1);
    if (count_elements(period_dims) <= 4 * kTileSize) {
      dims = period_dims;
      operand.period = count_elements(period_dims);
    }
  }
  if (!dims.empty()) {
    operand.run_length = dims.back().size;
    operand.stride = dims.back().stride;
    operand.run_offsets = compute_offsets(dims.first(dims.size() - 1));
  }
  return operand;
}

// Returns the loop that runs the instructions of `elementwise` from the one that computes
// `first_value`, if they match pattern `pattern_index`. Does not set FusedLoop::is_stored.
inline std::optional<FusedLoop> match_pattern(const Elementwise& elementwise, int first_value,
                                              int pattern_index) {
  const LoopPattern& pattern = kLoopPatterns[pattern_index];
  const auto code = std::span(elementwise.code).subspan(first_value - 1 - elementwise.loads.size());
  if (int(code.size()) < pattern.length) return {};
  FusedLoop loop{pattern_index, first_value};
  for (int i = 0; i < pattern.length; ++i) {
    const PatternInstruction& expected = pattern.instructions[i];
    const Function function = code[i].function;
    if (function != expected.function) return {};
    std::array<int, 3> arguments = code[i].arguments;
    const auto is_match = [&](int position) {
      const int argument = expected.arguments[position];
      return argument == kLoaded ? arguments[position] < first_value
                                 : arguments[position] == first_value + argument;
    };
    const bool is_commutative =
        function == Function::add || function == Function::mul || function == Function::fma;
    if (is_commutative && !is_match(0)) std::swap(arguments[0], arguments[1]);
    for (int position = 0; position < kFunctionArity[int(function)]; ++position) {
      if (!is_match(position)) return {};
      if (expected.arguments[position] == kLoaded)
        loop.arguments[i][position] = arguments[position];
    }
  }
  return loop;
}

// Covers the instructions of `elementwise` with loops, each of the longest pattern that matches.
inline std::vector<FusedLoop> generate_loops(const Elementwise& elementwise) {
  const int first_computed = 1 + int(elementwise.loads.size());
  const int value_count = first_computed + int(elementwise.code.size());
  std::vector<bool> is_stored(value_count);
  for (const Store& store : elementwise.stores) is_stored[store.value] = true;
  std::vector<FusedLoop> loops;
  for (int value = first_computed, length; value < value_count; value += length) {
    FusedLoop& longest = loops.emplace_back();
    length = 0;
    for (int index = 0; index < kLoopPatternCount; ++index) {
      if (kLoopPatterns[index].length <= length) continue;
      if (const auto loop = match_pattern(elementwise, value, index)) {
        longest = *loop;
        length = kLoopPatterns[index].length;
      }
    }
    for (const auto& arguments : longest.arguments) {
      for (const int argument : arguments) is_stored[argument] = true;
    }
  }
  for (FusedLoop& loop : loops) {
    for (int i = 0; i < kLoopPatterns[loop.pattern_index].length; ++i) {
      loop.is_stored[i] = is_stored[loop.first_value + i];
    }
  }
  return loops;
}

// Sets the tile offsets and workspace size of `epilogue`, whose loads are already those of
// `elementwise`. A computed value's tile is reused after the value's last use.
inline void allocate_tiles(Epilogue& epilogue, const Elementwise& elementwise) {
  const int first_computed = 1 + int(elementwise.loads.size());
  const int value_count = first_computed + int(elementwise.code.size());
  std::vector<int> last_use(value_count, -1);
  for (int value = first_computed; value < value_count; ++value) {
    for (const int argument : elementwise.code[value - first_computed].arguments) {
      last_use[argument] = value;
    }
  }
  for (const Store& store : elementwise.stores) last_use[store.value] = value_count;

  // The workspace starts with one pointer (the size of two floats) per value.
  epilogue.workspace_size = round_up(2 * value_count, kCacheLineFloats);
  const auto allocate_tile = [&](Index size) {
    // The extra cache line maps successive tiles to different cache sets.
    const Index padded_size = round_up(size, kCacheLineFloats) + kCacheLineFloats;
    return std::exchange(epilogue.workspace_size, epilogue.workspace_size + padded_size);
  };
  epilogue.tile_offsets.assign(value_count, 0);
  for (const EpilogueOperand& load : epilogue.loads) {
    epilogue.tile_offsets[load.value_index] = allocate_tile(kTileSize + load.period);
  }
  std::vector<Index> free_tiles;
  for (int value = first_computed; value < value_count; ++value) {
    for (const int argument : elementwise.code[value - first_computed].arguments) {
      if (argument >= first_computed && last_use[argument] == value) {
        free_tiles.push_back(epilogue.tile_offsets[argument]);
        last_use[argument] = -1;  // a repeated argument must be freed only once
      }
    }
    if (free_tiles.empty()) free_tiles.push_back(allocate_tile(kTileSize));
    epilogue.tile_offsets[value] = free_tiles.back();
    free_tiles.pop_back();
  }
}

// Returns the epilogue that executes `elementwise`.
inline Epilogue prepare_epilogue(const Elementwise& elementwise) {
  Epilogue epilogue;
  epilogue.loops = generate_loops(elementwise);
  for (int i = 0; i < int(elementwise.loads.size()); ++i) {
    epilogue.loads.push_back(make_epilogue_operand(elementwise.loads[i], 1 + i));
  }
  for (const Store& store : elementwise.stores) {
    epilogue.stores.push_back(make_epilogue_operand(store.to, store.value));
  }
  allocate_tiles(epilogue, elementwise);
  epilogue.is_plain_store = elementwise.code.empty() && epilogue.stores.size() == 1 &&
                            epilogue.stores[0].value_index == 0 &&
                            epilogue.stores[0].is_contiguous();
  return epilogue;
}

}  // namespace ldps::cpu
