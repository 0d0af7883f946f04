// Public interface of the CPU backend.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/backend.h"

namespace ldps::cpu {

// Returns the names of the instruction sets that this processor supports, fastest first.
std::vector<std::string> list_supported_isas();

// Returns whether instruction set `isa` supports Precision::bf16 on this processor.
bool supports_bf16(const std::string& isa);

// Creates a backend that runs `plan` on up to `threads` threads, with instruction set `isa` and
// matrix operands in `precision`. `plan` must outlive the backend. Throws Error if this processor
// does not support `isa` or `precision`.
std::unique_ptr<Backend> make_backend(const Plan& plan, int threads, const std::string& isa,
                                      Precision precision);

}  // namespace ldps::cpu
