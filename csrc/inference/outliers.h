// Finds outlier candidates by leave-one-out residuals in the linearised problem.
// See docs/explanation/checks.md.
#pragma once

#include "inference/plausibility.h"

namespace ldps {

// Returns the score that any of `row_count` valid rows exceeds with a probability of about 2e-4.
double get_outlier_threshold(Index row_count);

// Returns the rows whose readings the prior and the other rows contradict, at most `max_count` of
// them. `estimate` must have been found with the whitening of `errors`.
std::vector<Index> find_outlier_candidates(const ErrorModel& errors, const MapEstimate& estimate,
                                           Index max_count);

}  // namespace ldps
