// The exception type of the runtime.
#pragma once

#include <stdexcept>
#include <string>

namespace ldps {

// The category of an error. `data` means that the observations are well formed, but the prior or
// the samples cannot fit them.
enum class Cause { input, model, sampling, device, cancelled, physics, data };

class Error : public std::runtime_error {
 public:
  Error(Cause cause, const std::string& message) : std::runtime_error(message), cause(cause) {}
  Cause cause;
};

inline void require(bool condition, Cause cause, const std::string& message) {
  if (!condition) throw Error(cause, message);
}

}  // namespace ldps
