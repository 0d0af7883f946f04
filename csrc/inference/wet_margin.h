// Predicts whether the simulator's run of a sample is usable, by the linear functions that training
// fits to its dry and failed runs. See docs/explanation/surrogate-error.md.
#pragma once

#include "samplers/forward_map.h"

namespace ldps {

// Returns the margin of the arrays wet_margin_*, or an empty function if `plan` has none. The
// margin is the sum of the functions' negative parts, so it is 0 in a sample that is predicted wet.
MarginFactory make_wet_margin(const Plan& plan);

}  // namespace ldps
