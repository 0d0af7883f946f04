// The instruction sequences for which kernels/fused_loops.h has a compiled loop. An epilogue is
// covered by such loops, and values pass from one to the next through L1.
#pragma once

#include "core/functions.h"

namespace ldps::cpu {

inline constexpr int kMaxPatternLength = 5;

// Marks an argument that is loaded from memory.
inline constexpr int kLoaded = -1;

struct PatternInstruction {
  Function function = Function::copy;
  // Each is kLoaded, or the index of an earlier instruction of the pattern.
  int arguments[3] = {kLoaded, kLoaded, kLoaded};
};

struct LoopPattern {
  template <class... Instructions>
  constexpr LoopPattern(Instructions... sequence)
      : length(sizeof...(sequence)), instructions{sequence...} {}

  int length;
  PatternInstruction instructions[kMaxPatternLength];
};

// The number of arguments of each Function.
inline constexpr int kFunctionArity[] = {
#define LDPS_ARITY(name, arity) arity,
    LDPS_FUNCTIONS(LDPS_ARITY)
#undef LDPS_ARITY
};

namespace patterns {

// Defines add(), add(0), add(0, 1), ..., whose omitted arguments are kLoaded.
#define LDPS_DEFINE_BUILDER(name, arity)                                                 \
  constexpr PatternInstruction name(int a = kLoaded, int b = kLoaded, int c = kLoaded) { \
    return {Function::name, {a, b, c}};                                                  \
  }
LDPS_FUNCTIONS(LDPS_DEFINE_BUILDER)
#undef LDPS_DEFINE_BUILDER

// Entry int(function) is that function alone, so every epilogue can be covered. The other entries
// affect only speed. The factors of a product and the terms of a sum match in either order.
// clang-format off
inline constexpr LoopPattern kLoopPatterns[] = {
#define LDPS_SINGLE_FUNCTION(name, arity) {name()},
    LDPS_FUNCTIONS(LDPS_SINGLE_FUNCTION)
#undef LDPS_SINGLE_FUNCTION
    // Biases, residual connections and scales.
    {add(), add(0)},
    {add(), add(), add(0, 1)},
    {add(), mul(0)},
    {mul(), mul(0)},
    // Activations.
    {add(), silu(0)},
    {add(), add(0), silu(1)},
    {add(), gelu(0)},
    {add(), add(0), gelu(1)},
    {add(), tanh(0)},
    {add(), tanh(0), mul(1)},
    {sub(), exp(0)},
    {add(), mul(0), sub(1), exp(2), mul(3)},
    // Their derivatives.
    {dsilu(), mul(0)},
    {dsilu(), fma(0)},
    {dgelu(), mul(0)},
    {mul(), sub(kLoaded, 0), mul(1)},
    {mul(), mul(), sub(kLoaded, 1), mul(0, 2), mul()},
    {mul(), sub(kLoaded, 0), mul(1), mul(2), fma(kLoaded, kLoaded, 3)},
    // Normalization and its derivative.
    {sub(), mul(0), fma(1)},
    {sub(), mul(0), fma(1), silu(2)},
    {fma(), dsilu(0), mul(1), mul(2)},
    {sub(), mul(), sub(0, 1), mul(2)},
    {sub(), mul(), sub(0, 1), fma(2)},
};
// clang-format on

}  // namespace patterns

using patterns::kLoopPatterns;
inline constexpr int kLoopPatternCount = sizeof(kLoopPatterns) / sizeof(LoopPattern);

}  // namespace ldps::cpu
