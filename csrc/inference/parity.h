// Compares a backend with a reference backend on the same plan.
#pragma once

#include "inference/runtime.h"

namespace ldps {

// Runs each network's forward pass and VJP, and a few sampler steps, on both runtimes. Throws a
// device error that names the first result outside the tolerance of `precision`.
void check_parity(const Runtime& candidate, const Runtime& reference, Precision precision);

}  // namespace ldps
