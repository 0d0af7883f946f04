// Validates a plan's noise schedule and named arrays, and their consistency with the manifest.
#include "plan/validation.h"

#include <unistd.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/error_features.h"
#include "core/text.h"

namespace ldps {
namespace {

void check_schedule(std::span<const double> alpha_bar) {
  check(!alpha_bar.empty() && alpha_bar.size() <= 100'000 && alpha_bar.front() <= 1 &&
            alpha_bar.back() > 0 && std::is_sorted(alpha_bar.rbegin(), alpha_bar.rend()),
        "alpha_bar must fall from at most 1 to above 0");
}

void check_network_sizes(const Plan& plan, const Manifest& manifest) {
  const auto has_sizes = [&](Net net, Index inputs, Index outputs) {
    return plan[net] && plan[net]->inputs == inputs && plan[net]->outputs == outputs;
  };
  const Index latent = manifest.latent_size(), theta = manifest.theta_size();
  check(has_sizes(Net::denoiser, latent, latent) &&
            (plan.has_flow() ? !plan[Net::surrogate]
                             : has_sizes(Net::surrogate, theta, manifest.surrogate_size())) &&
            (plan[Net::decoder] ? has_sizes(Net::decoder, latent, theta) : latent == theta),
        "the networks' input and output sizes do not fit the manifest");
}

// The expected element count of the array `name`, whose values must lie in [minimum, upper_bound).
struct ArraySpecification {
  std::string name;
  Index size;
  double minimum = -INFINITY, upper_bound = INFINITY;
};

void check_array(const Plan& plan, const ArraySpecification& expected) {
  const std::span<const float> values = plan.array(expected.name);
  const std::string label = "array " + expected.name;
  if (Index(values.size()) != expected.size) {
    throw_damaged_plan((label + " does not fit the manifest: it has " +
                        std::to_string(values.size()) + " elements; expected " +
                        std::to_string(expected.size))
                           .c_str());
  }
  bool is_in_range = true;
  for (const float x : values) is_in_range &= (x >= expected.minimum) & (x < expected.upper_bound);
  check(is_in_range, (label + " holds a value that is out of range").c_str());
}

void check_arrays(const Plan& plan, const Manifest& manifest) {
  const auto get_size = [&](const char* name) { return Index(plan.array(name).size()); };
  const auto get_optional_size = [&](const char* name, Index size) {
    return get_size(name) ? size : 0;
  };
  const Index latent = manifest.latent_size(), cells = manifest.grid.cells(),
              state = manifest.state_size();
  const Index cases = get_size("check_t"), families = get_size("latent_tail");
  const Index rank = get_size("latent_variance") / std::max<Index>(families, 1);
  const ArraySpecification specifications[] = {
      {"check_t", cases, 0, double(plan.alpha_bar.size())},
      {"check_z", cases * latent},
      {"check_epsilon", cases * latent},
      {"check_log_k", cases * manifest.theta_size()},
      {"check_state", cases * manifest.surrogate_size()},
      {"latent_variance", families * rank, 0},
      {"latent_basis", families * rank * latent},
      {"latent_mean", rank ? families * latent : 0},
      {"latent_tail", rank ? families : 0, 0},
      {"gaussian_families", get_optional_size("gaussian_families", families)},
      {"surrogate_error", get_optional_size("surrogate_error", state), 0},
      {"typical_state", get_optional_size("typical_state", state), 0},
      {"decoder_error", get_optional_size("decoder_error", 1), 0},
      {"mask", get_optional_size("mask", cells)}};
  for (const ArraySpecification& specification : specifications) check_array(plan, specification);
}

constexpr double kMaxVarianceFraction = 1.001;  // allows for rounding

void check_time_arrays(const Plan& plan, const Manifest& manifest) {
  for (size_t k = 0; k < manifest.outputs.size(); ++k) {
    const Output& output = manifest.outputs[k];
    const Index time_count = Index(output.times.size());
    const std::span<const float> error_modes = plan.get_error_modes(k);
    const Index error_mode_count = Index(error_modes.size()) / output.get_time_count();
    check(output.get_mode_count() > 0, "an output has times and no temporal modes");
    check(!plan.has_flow() || output.modes == time_count,
          "an output of a flow problem does not have a temporal mode for each time");
    const Index basis_size = plan.has_flow() ? 0 : output.modes * time_count;
    // The lower bound rejects −∞.
    check_array(plan, {"time_basis_" + std::to_string(k), basis_size, -FLT_MAX});
    check_array(plan, {"error_modes_" + std::to_string(k), error_mode_count * time_count});
    for (Index t = 0; t < time_count; ++t) {
      double variance_fraction = 0;
      for (Index q = 0; q < error_mode_count; ++q)
        variance_fraction += std::pow(error_modes[q * time_count + t], 2);
      check(variance_fraction <= kMaxVarianceFraction,
            "the squares of an output's error_modes sum to more than 1");
    }
  }
}

void check_error_arrays(const Plan& plan, const Manifest& manifest) {
  constexpr Index kMaxTermCount = 64;
  const auto get_size = [&](const std::string& name) { return Index(plan.array(name).size()); };
  const Index output_count = Index(manifest.outputs.size());
  const Index scale_count = get_size("error_scale_weights") ? output_count : 0;
  const Index margin_count = get_size("wet_margin_offsets");
  const Index entry_count =
      margin_count
          ? margin_count * std::max<Index>(get_size("wet_margin_weights") / margin_count, 1)
          : 0;
  check(!plan.has_flow() || scale_count + margin_count == 0,
        "a flow problem has arrays that describe a surrogate");
  const ArraySpecification specifications[] = {
      {"error_scale_weights", scale_count * kErrorFeatureCount, -FLT_MAX},
      {"error_scale_limits", scale_count * 2, 1e-6, 1e6},
      {"error_scale_reference", scale_count ? manifest.theta_size() : 0, -FLT_MAX},
      {"error_layer_distance", get_size("error_layer_distance") ? output_count : 0, 0},
      {"wet_margin_offsets", margin_count, -FLT_MAX},
      {"wet_margin_weights", entry_count, -FLT_MAX},
      {"wet_margin_indices", entry_count, 0,
       double(manifest.surrogate_size() + manifest.theta_size())}};
  for (const ArraySpecification& specification : specifications) check_array(plan, specification);
  for (Index k = 0; k < output_count; ++k) {
    const std::string name = "error_correlation_" + std::to_string(k);
    const std::span<const float> terms = plan.array(name);
    const Index max_term_count = manifest.outputs[k].is_spatial ? kMaxTermCount : 0;
    check_array(plan, {name, std::min(get_size(name) / 2, max_term_count) * 2, 0});
    double weight_sum = 0;
    for (size_t i = 0; i < terms.size(); i += 2) {
      check(terms[i] > 0, "a length of an output's error_correlation is 0");
      weight_sum += terms[i + 1];
    }
    check(weight_sum <= kMaxVarianceFraction,
          "the weights of an output's error_correlation sum to more than 1");
  }
}

}  // namespace

double get_physical_bytes() {
  return double(sysconf(_SC_PHYS_PAGES)) * double(sysconf(_SC_PAGE_SIZE));
}

void require_memory(const std::string& subject, double bytes) {
  require(bytes <= get_physical_bytes(), Cause::model,
          subject + " needs up to " + format_number(bytes / 0x1p30, 3) +
              " GiB and this machine has " + format_number(get_physical_bytes() / 0x1p30, 3) +
              " GiB");
}

ResourceEstimate check_plan(const Plan& plan) {
  const Index constant_count = Index(plan.constants.size());
  check_schedule(plan.alpha_bar);
  for (const auto& [name, view] : plan.arrays) {
    check_bounds(view, constant_count);
    check(view.space == MemorySpace::constant && is_dense(view),
          "an array is not a dense constant");
  }
  check(plan.manifest || !plan.has_flow(), "a flow problem needs a manifest");
  if (plan.manifest) {
    check_network_sizes(plan, *plan.manifest);
    check_arrays(plan, *plan.manifest);
    check_time_arrays(plan, *plan.manifest);
    check_error_arrays(plan, *plan.manifest);
  }
  ResourceEstimate total;
  for (const auto& network : plan.networks) {
    if (!network) continue;
    const ResourceEstimate estimate =
        check_network(*network, constant_count, Index(plan.alpha_bar.size()));
    total.floats += estimate.floats;
    total.operations += estimate.operations;
  }
  require_memory("the plan", total.floats * sizeof(float));
  return total;
}

}  // namespace ldps
