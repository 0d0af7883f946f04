// A loaded plan, and the backend that was selected for it.
#pragma once

#include "c_api/ldps.h"
#include "inference/load.h"

namespace ldps::c_api {

struct Session {
  Session(std::string_view plan, const ldps_options* options);

  std::string backend, isa;
  std::string fallback_reason;  // why "auto" rejected a GPU; otherwise empty
  int threads;
  LoadedRuntime loaded;
};

// Returns the contents of the file at `path`. Throws unless it is a plan of this version.
std::string read_plan_file(const char* path);

}  // namespace ldps::c_api
