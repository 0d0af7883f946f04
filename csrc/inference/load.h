// Loads a plan on a backend, in a precision that reproduces the model's check values.
#pragma once

#include "inference/runtime.h"

namespace ldps {

const char* get_precision_name(Precision precision);

// Returns the precisions to try, in order, for `precision`: "auto" or a precision's name.
std::vector<Precision> list_precision_candidates(const std::string& backend_name,
                                                 const std::string& precision);

// Returns the error message for `subject`, which does not apply to a model with a flow problem.
std::string describe_network_requirement(const std::string& subject);
// Throws if the backend or the precision of these names cannot solve a flow problem.
void check_flow_options(const std::string& backend_name, const std::string& precision);

using Candidates = std::vector<std::pair<Precision, BackendFactory>>;

struct LoadedRuntime {
  std::unique_ptr<Runtime> runtime;
  Precision precision;
};

// Loads the first of `candidates` whose rounding error is small relative to the surrogate's error,
// or else the last one. `backend_name` is used in messages.
LoadedRuntime load(std::string_view plan_bytes, const std::string& backend_name,
                   const Candidates& candidates);

struct Selection {
  LoadedRuntime loaded;
  std::string fallback_reason;  // why the CPU was selected; empty if the GPU was
};

// Implements backend="auto" where a GPU is present. Selects the GPU only if it loads the plan and
// matches the CPU (parity.h). `cpu_reference` computes in fp32.
Selection select_backend(std::string_view plan_bytes, const Candidates& gpu_candidates,
                         const Candidates& cpu_candidates, const BackendFactory& cpu_reference);

}  // namespace ldps
