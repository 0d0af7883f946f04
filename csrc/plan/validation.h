// Backends index memory and build tables from a plan's values without bounds checks. Every
// invariant that they assume is therefore validated here, once, when the plan is parsed.
#pragma once

#include <initializer_list>

#include "core/error.h"
#include "plan/plan.h"

namespace ldps {

inline constexpr Index kMaxFloats = (Index{1} << 31) - 1;  // kernels tabulate 32-bit offsets

[[noreturn]] inline void throw_damaged_plan(const char* what) {
  throw Error(Cause::model, std::string("the plan is damaged: ") + what);
}

inline void check(bool condition, const char* what) {
  if (!condition) throw_damaged_plan(what);
}

// Returns the product of the positive `factors`. Throws if it exceeds kMaxFloats.
Index multiply_sizes(std::initializer_list<Index> factors);

// Throws unless `access` addresses only [0, floats) and has at most kMaxFloats elements.
void check_bounds(const StridedView& access, Index floats);

// Returns whether `access` is row-major and contiguous.
bool is_dense(const StridedView& access);

// Validates `network` against a pool of `constants` floats and a noise schedule of length `steps`.
ResourceEstimate check_network(const Network& network, Index constants, Index steps);

ResourceEstimate check_plan(const Plan& plan);

double get_physical_bytes();
// Throws, naming `subject`, if `bytes` exceeds this machine's physical memory.
void require_memory(const std::string& subject, double bytes);

}  // namespace ldps
