// The part of ldps_engine._runtime that validates arguments and transforms coordinates, so that
// Python and C share one implementation of each.
#pragma once

#include "inference/arguments.h"
#include "python/bindings.h"

namespace ldps {

// Maps anything but a 64-bit integer to a value outside every valid range.
IntegerArgument to_integer_argument(const py::handle& value);
std::optional<IntegerArgument> to_optional_integer_argument(const py::handle& value);

void bind_arguments(py::module_& module);

}  // namespace ldps
