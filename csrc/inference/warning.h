// A condition that did not stop an inversion, but that affects how to read its result.
#pragma once

#include <string>
#include <vector>

#include "core/manifest.h"

namespace ldps {

struct Warning {
  std::string code;  // stable, for programs; docs/explanation/checks.md lists the codes
  std::string message;
  std::vector<Index> rows{};  // indices of the observations concerned
};

}  // namespace ldps
