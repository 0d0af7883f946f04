// Runs a FusedLoop. Each entry of kLoopPatterns is compiled to a loop that keeps its intermediate
// values in registers.
#pragma once

#include <utility>

#include "backends/cpu/kernels/simd.h"

namespace ldps::cpu::LDPS_ISA {

// Points to a value's data. It may alias because it is stored in the workspace, an array of floats.
typedef float* ValuePointer __attribute__((may_alias));

// Returns kFunction of the vectors get_argument(0), get_argument(1), ...
template <Function kFunction, class ArgumentGetter>
LDPS_INLINE Vec call_function(const ArgumentGetter& get_argument) {
#define LDPS_ARGUMENTS_1 get_argument(0)
#define LDPS_ARGUMENTS_2 LDPS_ARGUMENTS_1, get_argument(1)
#define LDPS_ARGUMENTS_3 LDPS_ARGUMENTS_2, get_argument(2)
#define LDPS_CALL(name, arity) \
  if constexpr (kFunction == Function::name) return maths::name(LDPS_ARGUMENTS_##arity);
  LDPS_FUNCTIONS(LDPS_CALL)
#undef LDPS_CALL
#undef LDPS_ARGUMENTS_3
#undef LDPS_ARGUMENTS_2
#undef LDPS_ARGUMENTS_1
}

// Implements run_fused_loop for pattern kPatternIndex, whose instructions are kIndices.
template <int kPatternIndex, int... kIndices>
void run_pattern(const FusedLoop& loop, const ValuePointer* values, Index count) {
  constexpr int kLength = sizeof...(kIndices);
  constexpr auto& kInstructions = kLoopPatterns[kPatternIndex].instructions;
  const float* const sources[kLength][3] = {{values[loop.arguments[kIndices][0]],
                                             values[loop.arguments[kIndices][1]],
                                             values[loop.arguments[kIndices][2]]}...};
  float* const destinations[kLength] = {
      loop.is_stored[kIndices] ? values[loop.first_value + kIndices] : nullptr...};
  for (Index offset = 0; offset < count; offset += kLanes) {
    // Each result is rounded. Otherwise the compiler could contract a product with the next
    // instruction, and x · s − max(x · s) would not be 0 at the maximum.
    Vec results[kLength];
    ((results[kIndices] = hide_from_optimizer(
          call_function<kInstructions[kIndices].function>([&](int position) LDPS_INLINE_LAMBDA {
            const int argument = kInstructions[kIndices].arguments[position];
            return argument == kLoaded ? load(sources[kIndices][position] + offset)
                                       : results[argument];
          }))),
     ...);
    // A result may reuse an argument's tile, so the stores follow all loads.
    LDPS_UNROLL for (int i = 0; i < kLength; ++i) {
      if (destinations[i]) store(destinations[i] + offset, results[i]);
    }
  }
}

template <int kPatternIndex, int... kIndices>
constexpr auto get_pattern_function(std::integer_sequence<int, kIndices...>) {
  return run_pattern<kPatternIndex, kIndices...>;
}

template <int... kPatternIndices>
LDPS_INLINE auto select_pattern_function(int index,
                                         std::integer_sequence<int, kPatternIndices...>) {
  static constexpr void (*kFunctions[])(const FusedLoop&, const ValuePointer*, Index) = {
      get_pattern_function<kPatternIndices>(
          std::make_integer_sequence<int, kLoopPatterns[kPatternIndices].length>())...};
  return kFunctions[index];
}

// Runs `loop` on `count` elements, where values[i] points to the data of value i. `count` is
// rounded up to a multiple of kLanes, so the data must be padded accordingly.
LDPS_INLINE void run_fused_loop(const FusedLoop& loop, const ValuePointer* values, Index count) {
  select_pattern_function(loop.pattern_index, std::make_integer_sequence<int, kLoopPatternCount>())(
      loop, values, count);
}

}  // namespace ldps::cpu::LDPS_ISA
