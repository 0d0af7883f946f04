// The library's entry points. They catch every exception and restore the floating-point
// environment.
#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdio>
#include <cstring>

#include "c_api/convert.h"
#include "c_api/model_arrays.h"
#include "c_api/session.h"

using namespace ldps;
using namespace ldps::c_api;

struct ldps_engine {
  std::unique_ptr<Session> session;
  ldps_progress progress = nullptr;
  void* progress_data = nullptr;
  std::vector<Warning> warnings;  // of the last inversion
  std::atomic<bool> busy{false};
  char error[2048] = "";  // fixed size, so that reporting std::bad_alloc does not allocate
};

namespace {

// The state of one call to an entry point. It installs the default floating-point environment.
struct CallContext {
  const Session& session() const {
    require(bool(engine.session), Cause::input, "the engine has no plan: load one first");
    return *engine.session;
  }
  const Runtime& runtime() const { return *session().loaded.runtime; }
  const Plan& plan() const { return runtime().plan(); }
  const Manifest& manifest() const { return get_manifest(plan()); }

  ProgressCallback make_progress_callback() const {
    if (!engine.progress) return {};
    return [this](double fraction) {
      if (!host_environment.call(engine.progress, engine.progress_data, fraction)) return;
      throw Error(Cause::cancelled, "the progress callback cancelled the call");
    };
  }

  ldps_engine& engine;
  const ScopedFloatEnvironment host_environment{FE_DFL_ENV};
};

ldps_status to_status(Cause cause) {
  // In the order of `Cause`.
  constexpr ldps_status kStatus[] = {LDPS_ERROR_INPUT,  LDPS_ERROR_PLAN,      LDPS_ERROR_SAMPLING,
                                     LDPS_ERROR_DEVICE, LDPS_ERROR_CANCELLED, LDPS_ERROR_PHYSICS,
                                     LDPS_ERROR_DATA};
  return kStatus[int(cause)];
}

// Throws unless `index` is in range. `noun` names the elements in the message.
template <class Element>
const Element& get_element(const std::vector<Element>& elements, Index index,
                           const std::string& noun) {
  require(index >= 0 && index < Index(elements.size()), Cause::input,
          "index is " + std::to_string(index) + "; the " + noun + " count is " +
              std::to_string(elements.size()));
  return elements[index];
}

// Runs `body` with exclusive use of `engine`, and converts exceptions to a status and a message.
template <class Body>
ldps_status run_entry_point(ldps_engine* engine, const Body& body) noexcept {
  if (!engine) return LDPS_ERROR_INPUT;
  if (engine->busy.exchange(true)) return LDPS_ERROR_BUSY;
  const auto finish = [&](ldps_status status, const char* message, const char* hint = "") {
    std::snprintf(engine->error, sizeof engine->error, "%s%s", message, hint);
    engine->busy = false;
    return status;
  };
  try {
    body(CallContext{*engine});
    return finish(LDPS_OK, "");
  } catch (const Error& error) {
    return finish(to_status(error.cause), error.what(),
                  error.cause == Cause::data ? "; skip_check inverts them anyway" : "");
  } catch (const std::bad_alloc&) {
    return finish(LDPS_ERROR_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return finish(LDPS_ERROR_OTHER, error.what());
  } catch (...) {
    return finish(LDPS_ERROR_OTHER, "a callback threw an exception");
  }
}

}  // namespace

const char* ldps_version() { return get_engine_version(); }

ldps_engine* ldps_create() { return new (std::nothrow) ldps_engine; }

void ldps_destroy(ldps_engine* engine) { delete engine; }

const char* ldps_last_error(const ldps_engine* engine) {
  return engine ? engine->error : "engine is a null pointer";
}

ldps_status ldps_load_file(ldps_engine* engine, const char* path, const ldps_options* options) {
  return run_entry_point(engine, [&](const CallContext&) {
    engine->session = std::make_unique<Session>(read_plan_file(path), options);
  });
}

ldps_status ldps_load_memory(ldps_engine* engine, const void* plan, int64_t bytes,
                             const ldps_options* options) {
  return run_entry_point(engine, [&](const CallContext&) {
    require_pointer("plan", plan);
    require(bytes >= 0, Cause::input,
            "bytes is " + std::to_string(bytes) + "; it must not be negative");
    const std::string_view view(static_cast<const char*>(plan), bytes);
    engine->session = std::make_unique<Session>(view, options);
  });
}

ldps_status ldps_get_info(ldps_engine* engine, ldps_info* info) {
  return run_entry_point(engine, [&](const CallContext& context) {
    const Session& session = context.session();
    const Manifest& manifest = context.manifest();
    const ldps_info result{
        .size = read_extended_struct("info", info, offsetof(ldps_info, grid_kind)).size,
        .name = manifest.name.c_str(),
        .backend = session.backend.c_str(),
        .precision = get_precision_name(session.loaded.precision),
        .isa = session.isa.c_str(),
        .nx = manifest.grid.nx,
        .ny = manifest.grid.ny,
        .layers = manifest.grid.layers,
        .channels = manifest.channels,
        .latent = {manifest.latent[0], manifest.latent[1], manifest.latent[2]},
        .timesteps = Index(context.plan().alpha_bar.size()),
        .dx = manifest.grid.dx,
        .dy = manifest.grid.dy,
        .origin = {manifest.grid.origin[0], manifest.grid.origin[1]},
        .rotation = manifest.grid.rotation,
        .outputs = int32_t(manifest.outputs.size()),
        .threads = session.threads,
        .grid_kind = get_grid_kind(manifest.grid),
        .parameter_count = int32_t(manifest.parameters.size()),
        .cell_count = manifest.grid.cells(),
        .parameter_size = count_parameter_values(manifest),
        .state_size = manifest.state_size(),
        .tap_count = Sensors::kTapCount * (manifest.has_time_axis() ? 2 : 1)};
    std::memcpy(info, &result, result.size);
  });
}

ldps_status ldps_get_output(ldps_engine* engine, int32_t output, const char** name,
                            int64_t* layers) {
  return run_entry_point(engine, [&](const CallContext& context) {
    require_pointer("name", name);
    require_pointer("layers", layers);
    const std::vector<Output>& outputs = context.manifest().outputs;
    const Output& selected = outputs[parse_integer("output", output, 0, Index(outputs.size()) - 1)];
    *name = selected.name.c_str();
    *layers = selected.layers;
  });
}

ldps_status ldps_describe_output(ldps_engine* engine, int32_t index, ldps_output* output) {
  return run_entry_point(engine, [&](const CallContext& context) {
    const Output& selected = get_element(context.manifest().outputs, index, "output");
    validate_struct("output", output) = {
        .size = sizeof(ldps_output),
        .name = selected.name.c_str(),
        .layers = selected.layers,
        .offset = selected.state_offset,
        .length = selected.get_time_count() * selected.get_snapshot_size(),
        .times = {selected.times.data(), Index(selected.times.size())},
        .is_spatial = selected.is_spatial};
  });
}

ldps_status ldps_describe_parameter(ldps_engine* engine, int32_t index, ldps_parameter* parameter) {
  return run_entry_point(engine, [&](const CallContext& context) {
    const Manifest& manifest = context.manifest();
    const Parameter& selected = get_element(manifest.parameters, index, "parameter");
    validate_struct("parameter", parameter) = {.size = sizeof(ldps_parameter),
                                               .name = selected.name.c_str(),
                                               .offset = selected.offset - manifest.grid.cells(),
                                               .length = selected.size,
                                               .geometric_mean = selected.geometric_mean,
                                               .sd_ln = selected.sd_ln};
  });
}

ldps_status ldps_get_cell_sizes(ldps_engine* engine, double* widths, int64_t widths_length,
                                double* heights, int64_t heights_length) {
  return run_entry_point(engine, [&](const CallContext& context) {
    const Grid& grid = context.manifest().grid;
    const auto width_span = make_span("widths", widths, widths_length, grid.nx);
    copy_cell_sizes(grid, width_span, make_span("heights", heights, heights_length, grid.ny));
  });
}

ldps_status ldps_get_cell_centers(ldps_engine* engine, double* x, double* y, int64_t length) {
  return run_entry_point(engine, [&](const CallContext& context) {
    const Grid& grid = context.manifest().grid;
    const auto x_span = make_span("x", x, length, grid.plane());
    copy_cell_centers(grid, x_span, make_span("y", y, length, grid.plane()));
  });
}

ldps_status ldps_get_fallback_reason(ldps_engine* engine, const char** reason) {
  return run_entry_point(engine, [&](const CallContext& context) {
    require_pointer("reason", reason);
    *reason = context.session().fallback_reason.c_str();
  });
}

ldps_status ldps_set_progress(ldps_engine* engine, ldps_progress progress, void* data) {
  return run_entry_point(engine, [&](const CallContext&) {
    engine->progress = progress;
    engine->progress_data = data;
  });
}

ldps_status ldps_locate(ldps_engine* engine, const ldps_wells* wells, int32_t* index, float* weight,
                        int64_t length) {
  return run_entry_point(engine, [&](const CallContext& context) {
    const Manifest& manifest = context.manifest();
    const TapTable taps(
        locate(to_observations(read_wells(wells)), manifest, context.plan().array("mask")),
        manifest);
    const Index expected_length = Index(taps.index.size());
    require(length == expected_length || taps.tap_count == Sensors::kTapCount, Cause::input,
            "length is " + std::to_string(length) + ", not " + std::to_string(expected_length) +
                ": this model has a time axis, so info.tap_count is " +
                std::to_string(taps.tap_count));
    std::ranges::copy(taps.index, make_span("index", index, length, expected_length).begin());
    std::ranges::copy(taps.weight, make_span("weight", weight, length, expected_length).begin());
  });
}

ldps_status ldps_invert(ldps_engine* engine, const ldps_wells* wells, const ldps_sampling* sampling,
                        float* log_k, int64_t log_k_length, ldps_diagnostics* diagnostics) {
  return run_entry_point(engine, [&](const CallContext& context) {
    engine->warnings.clear();
    const ldps_wells rows = read_wells(wells);
    const Observations observations = to_observations(rows);
    const auto physics = to_physics(rows.physics, context.host_environment);
    Inversion inversion(context.plan(), observations,
                        to_sampling(sampling, context.manifest(), context.host_environment),
                        physics.get());
    const Index ensemble_size = inversion.sample_range.samples, row_count = observations.rows();
    const auto fields =
        make_span("log_k", log_k, log_k_length, ensemble_size * context.manifest().grid.cells());
    ldps_diagnostics report{};
    if (diagnostics) {
      report = read_extended_struct("diagnostics", diagnostics, offsetof(ldps_diagnostics, r_hat));
    }
    make_optional_span("diagnostics.predicted", report.predicted, report.predicted_length,
                       ensemble_size * row_count);
    const auto sigma =
        make_optional_span("diagnostics.sigma", report.sigma, report.sigma_length, row_count);
    const auto sample_chi2 =
        make_optional_span("diagnostics.chi2", report.chi2, report.chi2_length, ensemble_size);
    const auto latents =
        make_optional_span("diagnostics.latents", report.latents, report.latents_length,
                           ensemble_size * context.manifest().latent_size());
    ThetaOutput theta(
        context.manifest(), fields,
        make_optional_span("diagnostics.parameters", report.parameters, report.parameters_length,
                           ensemble_size * count_parameter_values(context.manifest())));
    std::vector<float> latent_buffer(latents.size());  // `latents` may alias `sampling->start`
    std::vector<float> predicted_buffer(report.predicted ? 0 : ensemble_size * row_count);
    float* const predicted = report.predicted ? report.predicted : predicted_buffer.data();

    inversion.run(context.runtime(), theta.get_data(), predicted, context.make_progress_callback(),
                  latents.empty() ? nullptr : latent_buffer.data());
    theta.split();
    std::copy_n(inversion.likelihood.sigma().begin(), sigma.size(), sigma.begin());
    const std::span<const float> chi2_rows(predicted, sample_chi2.size() * row_count);
    std::ranges::copy(inversion.likelihood.compute_chi2(chi2_rows), sample_chi2.begin());
    report.steps = inversion.steps;
    report.gradients = inversion.gradients;
    report.zeta = inversion.zeta;
    report.r_hat = inversion.r_hat;
    report.ess = inversion.ess;
    report.simulator_runs = 0;
    for (const Index count : inversion.correction.run_counts) report.simulator_runs += count;
    std::ranges::copy(latent_buffer, latents.begin());
    if (diagnostics) std::memcpy(diagnostics, &report, report.size);
    engine->warnings = std::move(inversion.warnings);
  });
}

ldps_status ldps_get_warning_count(ldps_engine* engine, int32_t* count) {
  return run_entry_point(engine, [&](const CallContext&) {
    require_pointer("count", count);
    *count = int32_t(engine->warnings.size());
  });
}

ldps_status ldps_get_warning(ldps_engine* engine, int32_t index, ldps_warning* warning) {
  return run_entry_point(engine, [&](const CallContext&) {
    const Warning& stored = get_element(engine->warnings, index, "warning");
    validate_struct("warning", warning) = {.size = sizeof(ldps_warning),
                                           .code = stored.code.c_str(),
                                           .message = stored.message.c_str(),
                                           .rows = stored.rows.data(),
                                           .rows_length = Index(stored.rows.size())};
  });
}

ldps_status ldps_sample_prior(ldps_engine* engine, const ldps_sampling* sampling, float* log_k,
                              int64_t log_k_length) {
  return ldps_sample_prior_with_parameters(engine, sampling, log_k, log_k_length, nullptr, 0);
}

ldps_status ldps_sample_prior_with_parameters(ldps_engine* engine, const ldps_sampling* sampling,
                                              float* log_k, int64_t log_k_length, float* parameters,
                                              int64_t parameters_length) {
  return run_entry_point(engine, [&](const CallContext& context) {
    const Manifest& manifest = context.manifest();
    const SamplingOptions options = to_sampling(sampling, manifest, context.host_environment);
    const Index count = sample_count(options.samples);
    const auto fields = make_span("log_k", log_k, log_k_length, count * manifest.grid.cells());
    ThetaOutput theta(manifest, fields,
                      make_optional_span("parameters", parameters, parameters_length,
                                         count * count_parameter_values(manifest)));
    sample_prior(context.runtime(), options, theta.get_data(), context.make_progress_callback());
    theta.split();
  });
}

ldps_status ldps_forward(ldps_engine* engine, const float* log_k, int64_t log_k_length,
                         float* state, int64_t state_length) {
  return ldps_forward_with_parameters(engine, log_k, log_k_length, nullptr, 0, state, state_length);
}

ldps_status ldps_forward_with_parameters(ldps_engine* engine, const float* log_k,
                                         int64_t log_k_length, const float* parameters,
                                         int64_t parameters_length, float* state,
                                         int64_t state_length) {
  return run_entry_point(engine, [&](const CallContext& context) {
    const Manifest& manifest = context.manifest();
    const auto fields = make_batch_span("log_k", log_k, log_k_length, manifest.grid.cells());
    const Index count = log_k_length / manifest.grid.cells();
    const auto values = make_optional_span("parameters", parameters, parameters_length,
                                           count * count_parameter_values(manifest));
    make_span("state", state, state_length, count * manifest.state_size());
    const std::vector<float> theta =
        manifest.parameters.empty() ? std::vector<float>() : join_theta(manifest, fields, values);
    run_surrogate(context.runtime(), theta.empty() ? fields : std::span(theta), state,
                  context.make_progress_callback());
  });
}

ldps_status ldps_misfit_gradient(ldps_engine* engine, const ldps_wells* wells, int64_t t,
                                 const float* z, int64_t z_length, float* misfit,
                                 int64_t misfit_length, float* gradient, int64_t gradient_length) {
  return run_entry_point(engine, [&](const CallContext& context) {
    const Index latent_size = context.manifest().latent_size();
    const auto latents = make_batch_span("z", z, z_length, latent_size);
    make_span("misfit", misfit, misfit_length, z_length / latent_size);
    make_span("gradient", gradient, gradient_length, z_length);
    const ldps_wells rows = read_wells(wells);
    Observations observations = to_observations(rows);
    const auto physics = to_physics(rows.physics, context.host_environment);
    const Likelihood likelihood(context.plan(), std::move(observations), physics.get());
    const auto step = t == LDPS_CLEAN ? std::nullopt : std::optional<IntegerArgument>(t);
    misfit_gradient(context.runtime(), likelihood, latents, step, misfit, gradient,
                    context.make_progress_callback());
  });
}
