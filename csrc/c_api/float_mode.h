// Isolates the library's floating-point environment from the host program's.
#pragma once

#include <cfenv>

namespace ldps::c_api {

// Saves this thread's traps, rounding mode and flags, installs `environment`, and restores them on
// destruction. Threads started in this scope inherit `environment`; none outlives a library call.
class ScopedFloatEnvironment {
 public:
  explicit ScopedFloatEnvironment(const std::fenv_t* environment) {
    std::fegetenv(&saved_);
    std::fesetenv(environment);
  }
  ScopedFloatEnvironment(const ScopedFloatEnvironment&) = delete;
  ~ScopedFloatEnvironment() { std::fesetenv(&saved_); }

  // Calls `function` in the saved environment. Safe to use from any thread.
  template <class Function, class... Arguments>
  int call(Function function, Arguments... arguments) const {
    const ScopedFloatEnvironment host_environment(&saved_);
    return function(arguments...);
  }

 private:
  std::fenv_t saved_;
};

}  // namespace ldps::c_api
