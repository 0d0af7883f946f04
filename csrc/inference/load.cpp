#include "inference/load.h"

#include <algorithm>

#include "core/text.h"
#include "inference/arguments.h"
#include "inference/likelihood.h"
#include "inference/parity.h"
#include "inference/states.h"

namespace ldps {
namespace {

using Floats = std::span<const float>;

// "auto", then the values of `Precision` in order.
constexpr const char* kPrecisionNames[] = {"auto", "fp32", "bf16", "fp16"};
// By `Precision`, relative to a check value's standard deviation.
constexpr double kTolerance[] = {1e-3, 5e-2, 1e-2};
// The rounding error allowed, as a fraction of the surrogate's error. In quadrature, it adds 3%.
constexpr double kMaxRoundingFraction = 0.25;

double sum_squares(Floats x, double center = 0) {
  double sum = 0;
  for (const float value : x) sum += (value - center) * (value - center);
  return sum;
}

double compute_rms(Floats x, double center = 0) {
  return std::sqrt(sum_squares(x, center) / double(x.size()));
}

std::vector<float> run_network(const Runtime& runtime, Net net, Floats x, int step = 0) {
  const Network& network = *runtime.plan()[net];
  const Index row_count = Index(x.size()) / network.inputs;
  std::vector<float> y(row_count * network.outputs);
  runtime.forward(net, row_count, x.data(), step, y.data(), {});
  return y;
}

std::vector<float> subtract_vectors(std::vector<float> x, Floats y) {
  for (size_t i = 0; i < x.size(); ++i) x[i] -= y[i];
  return x;
}

// `compute_values` runs the part of the model that is called `name`.
void verify_check_value(const std::string& name,
                        const std::function<std::vector<float>()>& compute_values, Floats expected,
                        const std::string& backend_name, Precision precision) {
  double error = INFINITY, sum = 0, max_magnitude = 0;
  try {
    error = compute_rms(subtract_vectors(compute_values(), expected));
  } catch (const Error& failure) {
    if (failure.cause != Cause::sampling) throw;
  }
  for (const double value : expected)
    sum += value, max_magnitude = std::max(max_magnitude, std::abs(value));
  // The second term allows for float32's rounding of values with a large offset.
  const double tolerance =
      kTolerance[int(precision)] * compute_rms(expected, sum / double(expected.size())) +
      1e-6 * max_magnitude;
  require(error <= tolerance, Cause::model,
          "the " + name + " does not reproduce the model's check values on " + backend_name +
              ": the rms difference is " + format_number(error, 3) + ", and " +
              format_number(tolerance, 3) + " is allowed");
}

// A check field is a draw from the prior, so it may have no valid solution to compare.
void verify_flow_check_values(const Runtime& runtime, const std::string& backend_name) {
  const Plan& plan = runtime.plan();
  const size_t count = plan.array("check_t").size(), size = plan.manifest->state_size();
  std::vector<float> states(count * size);
  const auto is_valid = std::make_unique<bool[]>(count);
  runtime.predict(Index(count), plan.array("check_log_k").data(), states.data(), {},
                  is_valid.get());
  for (size_t i = 0; i < count; ++i) {
    if (!is_valid[i]) continue;
    const float* state = &states[i * size];
    verify_check_value(
        "flow solver", [&] { return std::vector<float>(state, state + size); },
        plan.array("check_state").subspan(i * size, size), backend_name, Precision::fp32);
  }
}

void verify_check_values(const Runtime& runtime, const std::string& backend_name,
                         Precision precision) {
  constexpr const char* kCheckArrayNames[kNetworkCount][2] = {
      {"check_z", "check_epsilon"}, {"check_z", "check_log_k"}, {"check_log_k", "check_state"}};
  const Plan& plan = runtime.plan();
  const Floats steps = plan.array("check_t");
  for (size_t i = 0; i < steps.size(); ++i) {
    for (int net = 0; net < kNetworkCount; ++net) {
      const auto& network = plan.networks[net];
      if (!network) continue;
      const Floats x = plan.array(kCheckArrayNames[net][0]),
                   y = plan.array(kCheckArrayNames[net][1]);
      const Floats input = x.subspan(i * network->inputs, network->inputs);
      verify_check_value(
          kNetworkNames[net], [&] { return run_network(runtime, Net(net), input, int(steps[i])); },
          y.subspan(i * network->outputs, network->outputs), backend_name, precision);
    }
  }
  if (plan.has_flow()) verify_flow_check_values(runtime, backend_name);
}

// Returns the states of the surrogate's `results`.
std::vector<float> compute_states(const Plan& plan, Floats results) {
  const Manifest& manifest = *plan.manifest;
  std::vector<float> states(results.size() / manifest.surrogate_size() * manifest.state_size());
  expand_states(plan, results, states.data());
  return states;
}

// Whether the error on the check states is within kMaxRoundingFraction of the surrogate's error, in
// every channel: a layer of an output at one time.
bool is_rounding_negligible(const Runtime& runtime) {
  const Plan& plan = runtime.plan();
  const Floats surrogate_error = plan.array("surrogate_error");
  const auto decoded = plan[Net::decoder]
                           ? run_network(runtime, Net::decoder, plan.array("check_z"))
                           : std::vector<float>();
  const Floats theta = plan[Net::decoder] ? decoded : plan.array("check_log_k");
  const std::vector<float> expected = compute_states(plan, plan.array("check_state"));
  const std::vector<float> error =
      subtract_vectors(compute_states(plan, run_network(runtime, Net::surrogate, theta)), expected);
  const size_t state_size = surrogate_error.size();
  const auto compute_channel_rms = [&](Floats states, size_t start, size_t size) {
    double sum = 0;
    for (size_t offset = start; offset < states.size(); offset += state_size)
      sum += sum_squares({&states[offset], size});
    return std::sqrt(sum / double(states.size() / state_size * size));
  };
  for (const Output& output : plan.manifest->outputs) {
    const size_t plane = output.plane, first = output.state_offset,
                 size = output.get_time_count() * output.get_snapshot_size();
    // The scale to which the likelihood relates the surrogate's error. It must not depend on a
    // datum.
    const double scale =
        output.natural_zero ? compute_channel_rms(expected, first, size) : output.spread;
    // Channel by channel, since their sizes may differ widely.
    for (size_t start = first; start < first + size; start += plane) {
      const double tolerance =
          kMaxRoundingFraction * compute_rms(surrogate_error.subspan(start, plane)) * scale;
      if (compute_channel_rms(error, start, plane) > tolerance) return false;
    }
  }
  return true;
}

}  // namespace

const char* get_precision_name(Precision precision) { return kPrecisionNames[1 + int(precision)]; }

std::vector<Precision> list_precision_candidates(const std::string& backend_name,
                                                 const std::string& precision) {
  if (const int choice = parse_choice("precision", precision, kPrecisionNames))
    return {Precision(choice - 1)};
  // On a CPU, 16-bit rounding exceeds the shipped surrogates' error, so it is never automatic.
  if (backend_name == "cuda") return {Precision::fp16, Precision::fp32};
  return {Precision::fp32};
}

void check_flow_options(const std::string& backend_name, const std::string& precision) {
  const auto reject = [](const std::string& option) {
    throw Error(Cause::input, describe_network_requirement(option));
  };
  if (backend_name != "auto" && backend_name != "cpu") reject("the backend " + backend_name);
  if (precision == "bf16" || precision == "fp16") reject("the precision " + precision);
}

std::string describe_network_requirement(const std::string& subject) {
  return subject +
         " needs a surrogate network, but this model solves the flow exactly, on the cpu backend. "
         "Train it with kind = \"network\" under [surrogate] in the site file";
}

LoadedRuntime load(std::string_view plan_bytes, const std::string& backend_name,
                   const Candidates& candidates) {
  for (const auto& candidate : candidates) {
    const bool is_last_candidate = &candidate == &candidates.back();
    try {
      auto runtime = std::make_unique<Runtime>(plan_bytes, [&](const Plan& plan) {
        get_manifest(plan);
        if (plan.has_flow())
          check_flow_options(backend_name, get_precision_name(candidates.back().first));
        const bool can_measure_rounding =
            plan.arrays.contains("check_t") && plan.arrays.contains("surrogate_error");
        require(is_last_candidate || can_measure_rounding, Cause::model,
                "the rounding error cannot be measured: the plan lacks check_t or surrogate_error");
        return candidate.second(plan);
      });
      verify_check_values(*runtime, backend_name, candidate.first);
      if (is_last_candidate || is_rounding_negligible(*runtime))
        return {std::move(runtime), candidate.first};
    } catch (const Error& error) {
      if (is_last_candidate || (error.cause != Cause::model && error.cause != Cause::sampling))
        throw;
    }
  }
  throw Error(Cause::input, "there is no backend to load the plan on");
}

Selection select_backend(std::string_view plan_bytes, const Candidates& gpu_candidates,
                         const Candidates& cpu_candidates, const BackendFactory& cpu_reference) {
  std::string fallback_reason;
  try {
    LoadedRuntime loaded = load(plan_bytes, "cuda", gpu_candidates);
    check_parity(*loaded.runtime, Runtime(plan_bytes, cpu_reference), loaded.precision);
    return {std::move(loaded), ""};
  } catch (const Error& error) {
    fallback_reason = error.what();
  }
  try {
    return {load(plan_bytes, "cpu", cpu_candidates), fallback_reason};
  } catch (const Error& error) {
    // A corrupt model fails on every backend. Any other error means that the CPU does not support
    // the requested precision.
    if (error.cause == Cause::model) throw;
    throw Error(error.cause, error.what() + ("; the GPU was rejected: " + fallback_reason));
  }
}

}  // namespace ldps
