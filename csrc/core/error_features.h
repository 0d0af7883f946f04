// The statistics of θ from which the size of the surrogate's error is predicted, for training and
// for inversions alike. See docs/explanation/surrogate-error.md.
#pragma once

#include <span>

#include "core/manifest.h"

namespace ldps {

// θ and the surrogate's result for it.
struct SurrogateCase {
  std::span<const float> theta, result;
};

inline constexpr Index kErrorFeatureCount = 8;

// Returns the regression's features (outputs, kErrorFeatureCount) of `sample`: a constant, and
// statistics of its differences from `reference`. `mask` is 0 in inactive cells, or empty.
std::vector<double> compute_error_features(const Manifest& manifest, std::span<const float> mask,
                                           SurrogateCase reference, SurrogateCase sample);

}  // namespace ldps
