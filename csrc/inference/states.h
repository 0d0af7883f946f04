// Converts the surrogate's results, which hold coefficients of temporal modes, to states.
#pragma once

#include "plan/plan.h"

namespace ldps {

// Maps `results` (n, surrogate_size) to `states` (n, state_size). An output with a time axis has
// value[t] = Σ_r time_basis[r, t] · coefficient[r], and any other is copied.
void expand_states(const Plan& plan, std::span<const float> results, float* states);

}  // namespace ldps
