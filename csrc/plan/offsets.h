// Index arithmetic that the backends share.
#pragma once

#include "plan/plan.h"

namespace ldps {

using Offsets = std::vector<std::int32_t>;

// Returns ⌈value / divisor⌉, for value >= 0 and divisor > 0.
inline constexpr Index ceil_divide(Index value, Index divisor) {
  return (value + divisor - 1) / divisor;
}

// Returns the smallest multiple of `multiple` that is at least `value`.
inline constexpr Index round_up(Index value, Index multiple) {
  return ceil_divide(value, multiple) * multiple;
}

// Returns the offset Σ index · stride of every multi-index over `dims`, in row-major order.
inline Offsets compute_offsets(std::span<const Dim> dims) {
  Offsets offsets{0};
  for (const Dim& dim : dims) {
    Offsets expanded;
    expanded.reserve(offsets.size() * dim.size);
    for (const std::int32_t outer_offset : offsets) {
      for (Index i = 0; i < dim.size; ++i) {
        expanded.push_back(std::int32_t(outer_offset + i * dim.stride));
      }
    }
    offsets = std::move(expanded);
  }
  return offsets;
}

}  // namespace ldps
