#include "c_api/convert.h"

#include <cmath>
#include <cstddef>

namespace ldps::c_api {
namespace {

std::vector<double> copy_column(const char* name, const ldps_doubles& column, Index row_count) {
  const auto values = make_span(name, column.data, column.length, row_count);
  return {values.begin(), values.end()};
}

// An omitted `column` gives `default_value` in every row.
template <class Column, class Value>
std::vector<Value> copy_column(const char* name, const Column& column, Index row_count,
                               Value default_value) {
  const auto values = make_optional_span(name, column.data, column.length, row_count);
  return values.empty() ? std::vector(row_count, default_value)
                        : std::vector<Value>(values.begin(), values.end());
}

Noise to_noise(const ldps_wells& wells) {
  Noise noise;
  if (wells.noise) noise.relative = *wells.noise;
  // With a single row, sigma counts as per-row, so that it may be NaN.
  if (wells.sigma.length == 1 && wells.value.length > 1) {
    noise.scalar_sigma = copy_column("wells.sigma", wells.sigma, 1)[0];
  } else if (wells.sigma.data || wells.sigma.length) {
    noise.per_row = copy_column("wells.sigma", wells.sigma, wells.value.length);
  }
  return noise;
}

Simulator to_simulator(const ldps_sampling& sampling, Index theta_size,
                       const ScopedFloatEnvironment& host_environment) {
  return [=, &host_environment](std::span<const float> rows, std::span<double> readings) {
    const std::vector<double> theta(rows.begin(), rows.end());
    const Index length = Index(theta.size());
    const int status =
        host_environment.call(sampling.simulator, sampling.simulator_data, length / theta_size,
                              theta.data(), length, readings.data(), Index(readings.size()));
    if (status)
      throw Error(Cause::physics, "sampling.simulator returned " + std::to_string(status));
  };
}

}  // namespace

void require_pointer(const std::string& name, const void* pointer) {
  require(pointer, Cause::input, name + " is a null pointer");
}

std::span<const float> make_batch_span(const std::string& name, const float* data, Index length,
                                       Index row_size) {
  require(length > 0 && length % row_size == 0 && length <= Index{1} << 44, Cause::input,
          name + " has length " + std::to_string(length) + ", not a multiple of " +
              std::to_string(row_size) + " that fits in memory");
  return make_span(name, data, length, length);
}

ldps_wells read_wells(const ldps_wells* wells) {
  return read_extended_struct("wells", wells, offsetof(ldps_wells, time));
}

Observations to_observations(const ldps_wells& wells) {
  constexpr double kBlank = NAN;
  const Index row_count = wells.value.length;
  check_row_count(row_count);
  // No aggregate initialization: GCC 12 destroys a nested aggregate twice if an initializer throws.
  Observations observations;
  observations.labels.names.resize(row_count);
  observations.is_head.resize(row_count);
  observations.x = copy_column("wells.x", wells.x, row_count, kBlank);
  observations.y = copy_column("wells.y", wells.y, row_count, kBlank);
  observations.value = copy_column("wells.value", wells.value, row_count);
  observations.output = copy_column("wells.output", wells.output, row_count, kUnspecified);
  observations.layer = copy_column("wells.layer", wells.layer, row_count, kUnspecified);
  observations.time = copy_column("wells.time", wells.time, row_count, kBlank);
  observations.cell = copy_column("wells.cell", wells.cell, row_count, 0);
  observations.bias_sigma =
      wells.bias_sigma.length == 1
          ? std::vector(row_count, copy_column("wells.bias_sigma", wells.bias_sigma, 1)[0])
          : copy_column("wells.bias_sigma", wells.bias_sigma, row_count, 0.0);
  const auto covariance = make_optional_span("wells.covariance", wells.covariance.data,
                                             wells.covariance.length, row_count * row_count);
  if (!covariance.empty()) observations.set_covariance(covariance);
  if (wells.name_length) make_span("wells.name", wells.name, wells.name_length, row_count);
  const std::vector<int> kind = copy_column("wells.kind", wells.kind, row_count, int(LDPS_HEAD));
  for (Index i = 0; i < row_count; ++i) {
    observations.is_head[i] = kind[i] == LDPS_HEAD;
    if (wells.name && wells.name[i]) observations.labels.names[i] = wells.name[i];
  }
  observations.labels.reject([&](Index i) { return kind[i] != LDPS_HEAD && kind[i] != LDPS_LOG_K; },
                             "kind must be LDPS_HEAD or LDPS_LOG_K");
  observations.validate_and_resolve_sigma(to_noise(wells));
  return observations;
}

SamplingOptions to_sampling(const ldps_sampling* pointer, const Manifest& manifest,
                            const ScopedFloatEnvironment& host_environment) {
  const auto sampling = read_extended_struct("sampling", pointer, offsetof(ldps_sampling, start));
  SamplingOptions options{sampling.samples, sampling.seed, sampling.first_sample};
  if (sampling.steps) options.steps = sampling.steps;
  if (sampling.initial_noise || sampling.initial_noise_length) {
    options.initial_noise = make_batch_span("sampling.initial_noise", sampling.initial_noise,
                                            sampling.initial_noise_length, manifest.latent_size());
  }
  if (sampling.sampler) options.sampler = sampling.sampler;
  const auto guidance =
      make_optional_span("sampling.guidance", sampling.guidance.data, sampling.guidance.length, 3);
  if (!guidance.empty()) options.guidance = {guidance[0], guidance[1], guidance[2]};
  options.check = !sampling.skip_check;
  if (sampling.start || sampling.start_length) {
    options.start = make_batch_span("sampling.start", sampling.start, sampling.start_length,
                                    manifest.latent_size());
  }
  if (sampling.ess) options.ess = sampling.ess;
  if (sampling.simulator)
    options.simulator = to_simulator(sampling, manifest.theta_size(), host_environment);
  if (sampling.max_runs) options.max_runs = sampling.max_runs;
  return options;
}

std::unique_ptr<Physics> to_physics(const ldps_physics* physics,
                                    const ScopedFloatEnvironment& host_environment) {
  if (!physics) return nullptr;
  validate_struct("physics", physics);
  const auto wrap_callback = [&host_environment, data = physics->data](const std::string& name,
                                                                       ldps_physics_call callback) {
    require_pointer(name, reinterpret_cast<const void*>(callback));
    return [=, &host_environment](int worker, std::span<const double> in, std::span<double> out) {
      const int status = host_environment.call(callback, data, worker, in.data(), Index(in.size()),
                                               out.data(), Index(out.size()));
      if (status) throw Error(Cause::physics, name + " returned " + std::to_string(status));
    };
  };
  const int workers = thread_count(physics->workers ? physics->workers : 1, "physics.workers");
  return std::make_unique<Physics>(wrap_callback("physics.predict", physics->predict),
                                   wrap_callback("physics.vjp", physics->vjp), workers);
}

}  // namespace ldps::c_api
