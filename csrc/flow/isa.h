// The instruction sets that the flow kernels are compiled for.
#pragma once

#include <string>

namespace ldps::flow {

enum class Isa { portable, avx2, avx512 };

// Returns the instruction set called `name`; for "" or "auto", the widest that the processor
// supports. Throws Error if `name` is unknown or unsupported.
Isa select_isa(const std::string& name);

// The number of samples that are solved together, in either precision: the floats in a vector.
constexpr int get_lane_count(Isa isa) { return isa == Isa::avx512 ? 16 : isa == Isa::avx2 ? 8 : 4; }

}  // namespace ldps::flow
