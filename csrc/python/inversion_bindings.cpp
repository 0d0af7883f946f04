// The part of ldps_engine._runtime that exposes csrc/inference. It validates only what memory
// safety needs.
#include "core/error_features.h"
#include "inference/inversion.h"
#include "inference/sample_check.h"
#include "python/argument_bindings.h"
#include "samplers/chains.h"
#include "samplers/map_estimate.h"

namespace ldps {
namespace {

using Doubles = Array<double>;
using GuidanceConstants = std::array<double, 3>;

template <class T>
std::vector<T> to_vector(const Array<T>& array) {
  return std::vector<T>(array.data(), array.data() + array.size());
}

template <class T>
Array<T> to_array(std::span<const T> values) {
  return Array<T>(Index(values.size()), values.data());
}

template <class T>
Array<T> to_array(const std::vector<T>& values) {
  return to_array(std::span(values));
}

Guidance to_guidance(const GuidanceConstants& constants) {
  return {constants[0], constants[1], constants[2]};
}

Labels make_labels(std::vector<std::string> names, std::vector<Index> lines) {
  require(lines.empty() || lines.size() == names.size(), Cause::input,
          "`lines` has " + std::to_string(lines.size()) + " entries; expected 0 or " +
              std::to_string(names.size()) + ", one per row");
  return {std::move(names), std::move(lines)};
}

Observations make_observations(const Labels& labels, const Doubles& x, const Doubles& y,
                               const Doubles& value, const Array<bool>& is_head,
                               const Array<int>& output, const Array<int>& layer,
                               const Doubles& sigma, const Doubles& relative_noise,
                               const std::optional<Doubles>& time,
                               const std::optional<Array<int>>& cell,
                               const std::optional<Doubles>& bias_sigma,
                               const std::optional<Doubles>& covariance) {
  const auto copy_column = [&](const auto& column) {
    require(column.size() == Index(labels.names.size()), Cause::input,
            "an observation array has " + std::to_string(column.size()) + " entries; expected " +
                std::to_string(labels.names.size()) + ", one per label");
    return to_vector(column);
  };
  Observations observations;
  observations.labels = labels;
  observations.x = copy_column(x);
  observations.y = copy_column(y);
  observations.value = copy_column(value);
  observations.is_head = std::valarray(is_head.data(), copy_column(is_head).size());
  observations.output = copy_column(output);
  observations.layer = copy_column(layer);
  observations.sigma = copy_column(sigma);
  observations.relative_noise = copy_column(relative_noise);
  if (time) observations.time = copy_column(*time);
  if (cell) observations.cell = copy_column(*cell);
  if (bias_sigma) observations.bias_sigma = copy_column(*bias_sigma);
  if (covariance) observations.set_covariance(span(*covariance));
  observations.fill_optional_columns();
  return observations;
}

// `run_batch` maps θ (n · θ size) to readings (n, rows). It must outlive the result.
Simulator to_simulator(py::handle run_batch) {
  if (run_batch.is_none()) return {};
  return [run_batch](std::span<const float> theta, std::span<double> readings) {
    const py::gil_scoped_acquire acquire;
    const Doubles result = run_batch(to_array(theta));
    require(size_t(result.size()) == readings.size(), Cause::input,
            "the simulator returned " + std::to_string(result.size()) + " values; expected " +
                std::to_string(readings.size()));
    std::copy_n(result.data(), readings.size(), readings.begin());
  };
}

// Keeps the arrays alive while the runtime reads them.
struct Request {
  Request(py::handle samples, std::uint64_t seed, py::handle first_sample, py::handle steps,
          std::optional<Floats> initial_noise, std::optional<std::string> sampler,
          std::optional<GuidanceConstants> guidance, bool check,
          std::optional<Floats> start_latents, py::handle ess, py::object run_batch,
          py::handle max_runs)
      : simulator(std::move(run_batch)),
        noise(std::move(initial_noise)),
        start(std::move(start_latents)),
        options{to_integer_argument(samples),
                seed,
                to_integer_argument(first_sample),
                to_optional_integer_argument(steps),
                {},
                sampler,
                {},
                check} {
    if (noise) options.initial_noise = span(*noise);
    if (guidance) options.guidance = to_guidance(*guidance);
    if (start) options.start = span(*start);
    options.ess = to_optional_integer_argument(ess);
    options.simulator = to_simulator(simulator);
    options.max_runs = to_optional_integer_argument(max_runs);
  }
  py::object simulator;
  std::optional<Floats> noise, start;
  SamplingOptions options;
};

// `host_physics` is None, or has the methods predict and vjp. It must outlive the result.
std::unique_ptr<Physics> to_physics(py::handle host_physics) {
  if (host_physics.is_none()) return nullptr;
  const auto make_callback = [host_physics](const char* name) {
    return [=](int, std::span<const double> input, std::span<double> output) {
      const py::gil_scoped_acquire acquire;
      const Doubles result = host_physics.attr(name)(to_array(input));
      require(size_t(result.size()) == output.size(), Cause::input,
              name + (" returned " + std::to_string(result.size())) + " values; expected " +
                  std::to_string(output.size()));
      std::copy_n(result.data(), output.size(), output.begin());
    };
  };
  return std::make_unique<Physics>(make_callback("predict"), make_callback("vjp"), 1);
}

py::object to_python(const Warning& warning) {
  return py::module_::import("ldps_engine.errors")
      .attr("ResultWarning")(warning.code, warning.message, py::tuple(py::cast(warning.rows)));
}

// Returns the warning "poor_fit" of a stored ensemble, or None. Rows whose sigma is 0 are ignored.
py::object find_misfit(const Observations& observations, const Doubles& sigma,
                       const Floats& predicted, std::uint64_t first_sample) {
  require(sigma.size() == observations.rows(), Cause::input,
          "`sigma` has " + std::to_string(sigma.size()) + " entries; expected " +
              std::to_string(observations.rows()) + ", one per observation");
  count_rows(predicted, observations.rows());  // validates the size of `predicted`
  const ErrorModel errors = restore_error_model(observations, span(sigma));
  if (!errors.count_rows()) return py::none();
  const auto misfit = SampleCheck(errors).find_misfit(span(predicted), first_sample);
  return misfit ? to_python(misfit->warning) : py::none();
}

// Returns the entries of `Posterior.settings` that the sampler determines.
py::dict build_sampler_settings(const Inversion& inversion, const SamplingOptions& options) {
  py::dict settings(py::arg("sampler") = inversion.sampler, py::arg("steps") = inversion.steps);
  if (!inversion.has_rule() && !options.steps) settings["stopping"] = "adaptive";
  if (inversion.uses_map_estimate()) settings["gradients"] = inversion.gradients;
  if (inversion.has_rule()) settings["zeta"] = inversion.zeta;
  if (options.ess) settings["target_ess"] = options.ess->value;
  if (!std::isnan(inversion.nonlinearity)) {
    settings["nonlinearity"] = inversion.nonlinearity;
    settings["moves"] = inversion.move_count;
  }
  if (inversion.invalid_count) settings["invalid_draws"] = inversion.invalid_count;
  if (inversion.max_runs) {
    settings["max_runs"] = inversion.max_runs;
    settings["replaced_samples"] = inversion.correction.replaced_count;
  }
  if (!std::isnan(inversion.r_hat)) settings["r_hat"] = inversion.r_hat;
  if (!std::isnan(inversion.ess)) settings["ess"] = inversion.ess;
  for (size_t k = 0; k < inversion.family_probabilities.size(); ++k)
    settings[py::str("family_" + std::to_string(k))] = inversion.family_probabilities[k];
  const std::vector<double>& error_scales = inversion.likelihood.get_error_scales();
  for (size_t k = 0; k < error_scales.size(); ++k)
    settings[py::str("error_scale_" + std::to_string(k))] = error_scales[k];
  return settings;
}

// `with_statistics` returns a runtime whose plan has the prior statistics.
py::tuple run_inversion(const py::object& self, const Observations& observations,
                        const Request& request, py::handle host_physics, const py::object& progress,
                        const py::function& with_statistics) {
  const Plan& plan = self.cast<const Runtime&>().plan();
  const auto physics = to_physics(host_physics);
  Inversion inversion(plan, observations, request.options, physics.get());
  const py::object selected_runtime = inversion.needs_statistics() ? with_statistics() : self;
  const Runtime& runtime = selected_runtime.cast<const Runtime&>();
  const Index samples = inversion.sample_range.samples;
  Floats theta({samples, plan.manifest->theta_size()}), predicted({samples, observations.rows()});
  Floats latents({samples, plan.manifest->latent_size()});
  float *theta_data = theta.mutable_data(), *predicted_data = predicted.mutable_data(),
        *latents_data = latents.mutable_data();
  run_without_gil(progress, [&](const ProgressCallback& report_progress) {
    inversion.run(runtime, theta_data, predicted_data, report_progress, latents_data);
  });
  py::list warnings;
  for (const Warning& warning : inversion.warnings) warnings.append(to_python(warning));
  std::optional<Doubles> whitened_chi2;  // otherwise `sigma` determines it
  if (inversion.likelihood.is_correlated())
    whitened_chi2 = to_array(inversion.likelihood.compute_chi2(span(predicted)));
  return py::make_tuple(theta, latents, predicted, to_array(inversion.likelihood.sigma()),
                        build_sampler_settings(inversion, request.options), warnings, whitened_chi2,
                        to_array(inversion.correction.run_counts));
}

Floats draw_prior_samples(const Runtime& runtime, const Request& request) {
  Floats theta({sample_count(request.options.samples), get_manifest(runtime.plan()).theta_size()});
  float* theta_data = theta.mutable_data();
  run_without_gil(py::none(), [&](const ProgressCallback& report_progress) {
    sample_prior(runtime, request.options, theta_data, report_progress);
  });
  return theta;
}

Floats predict_states(const Runtime& runtime, const Floats& theta) {
  const Manifest& manifest = get_manifest(runtime.plan());
  Floats states({count_rows(theta, manifest.theta_size()), manifest.state_size()});
  float* states_data = states.mutable_data();
  run_without_gil(py::none(), [&](const ProgressCallback& report_progress) {
    run_surrogate(runtime, span(theta), states_data, report_progress);
  });
  return states;
}

py::tuple compute_misfit_gradient(const Runtime& runtime, const Observations& observations,
                                  const Floats& z, py::handle t, py::handle host_physics) {
  const auto physics = to_physics(host_physics);
  const Likelihood likelihood(runtime.plan(), observations, physics.get());
  const std::optional<IntegerArgument> step = to_optional_integer_argument(t);
  Floats misfit(count_rows(z, runtime.plan().manifest->latent_size())), dz(z.size());
  float *misfit_data = misfit.mutable_data(), *dz_data = dz.mutable_data();
  run_without_gil(py::none(), [&](const ProgressCallback& report_progress) {
    misfit_gradient(runtime, likelihood, span(z), step, misfit_data, dz_data, report_progress);
  });
  return py::make_tuple(misfit, dz);
}

py::list profile_kernels(const Runtime& runtime, const Observations& observations,
                         py::handle steps) {
  const Likelihood likelihood(runtime.plan(), observations, nullptr);
  const int step_count = int(parse_integer("steps", to_integer_argument(steps), 1, 10'000));
  py::list rows;
  for (const auto& [name, seconds, flops] : runtime.profile(likelihood.unweighted(), step_count)) {
    rows.append(py::make_tuple(name, seconds, flops));
  }
  return rows;
}

py::tuple compute_map_estimate(const Runtime& runtime, const Observations& observations) {
  const Likelihood likelihood(runtime.plan(), observations, nullptr);
  MapEstimate estimate;
  run_without_gil(py::none(), [&](const ProgressCallback& report_progress) {
    estimate = find_map_estimate(runtime.backend(), runtime.plan(), likelihood.weighted(),
                                 runtime.get_gaussian_fits()[0], report_progress);
  });
  return py::make_tuple(to_array(estimate.point), to_array(estimate.jacobian.values),
                        to_array(estimate.row_basis.values));
}

// Returns the latents `z` after `move_count` moves whose metric is the Laplace approximation.
py::object take_moves(const Runtime& runtime, const Observations& observations, const Floats& z,
                      std::uint64_t seed, double step_size, int step_count, Index move_count) {
  const Likelihood likelihood(runtime.plan(), observations, nullptr);
  const ObservationModel observation_model = likelihood.weighted();
  const auto prior = runtime.get_gaussian_fits()[0];
  const Metric metric = make_laplace_metric(
      find_map_estimate(runtime.backend(), runtime.plan(), observation_model, prior, {}));
  const MoveSettings settings(*runtime.backend().open_stream({1, 1}), prior, metric, step_size,
                              step_count);
  const SamplerFactory identity = [](const Context&) -> Sampler {
    return [](const Tensor&, std::uint64_t, SampleIndices) { return LastEvaluation::elsewhere; };
  };
  const Index sample_count = z.size() / prior->latent;
  std::vector<float> latents(z.size()), predicted(sample_count * observations.rows());
  runtime.sample(append_moves(identity, 0, settings, move_count), observation_model,
                 {sample_count, seed, 0, z.data(), latents.data(), predicted.data(), false}, {});
  return to_array(latents);
}

py::tuple diagnose_draws(const Floats& draws) {
  require(draws.ndim() == 2 && draws.shape(0) >= 1 && draws.shape(1) >= 4, Cause::input,
          "`draws` must have the shape (chains, draws), with at least 1 chain and 4 draws");
  require_finite("draws", span(draws), draws.shape(1));
  Matrix matrix(draws.shape(0), draws.shape(1));
  std::copy_n(draws.data(), draws.size(), matrix[0]);
  const auto [r_hat, ess] = diagnose_chains(matrix);
  return py::make_tuple(r_hat, ess);
}

py::tuple locate_wells(const Observations& observations, std::string_view json,
                       const Floats& mask) {
  const Manifest manifest = read_manifest(json);
  require(!mask.size() || mask.size() == manifest.grid.cells(), Cause::input,
          "`mask` has " + std::to_string(mask.size()) + " values; expected " +
              std::to_string(manifest.grid.cells()));
  const TapTable taps(locate(observations, manifest, span(mask)), manifest);
  return py::make_tuple(to_array(taps.index), to_array(taps.weight));
}

// Returns the features (cases, outputs, kErrorFeatureCount) of the rows of `theta`, flattened.
Doubles compute_features(std::string_view json, const Floats& mask, const Floats& reference_theta,
                         const Floats& reference_result, const Floats& theta,
                         const Floats& results) {
  const Manifest manifest = read_manifest(json);
  const Index theta_size = manifest.theta_size(), result_size = manifest.surrogate_size();
  const Index count = count_rows(theta, theta_size);
  require(mask.size() == manifest.grid.cells() && reference_theta.size() == theta_size &&
              reference_result.size() == result_size && results.size() == count * result_size,
          Cause::input, "the sizes of `mask`, `theta` and `results` do not fit the manifest");
  std::vector<double> features;
  for (Index i = 0; i < count; ++i) {
    const std::vector<double> row = compute_error_features(
        manifest, span(mask), {span(reference_theta), span(reference_result)},
        {span(theta).subspan(i * theta_size, theta_size),
         span(results).subspan(i * result_size, result_size)});
    features.insert(features.end(), row.begin(), row.end());
  }
  return to_array(features);
}

}  // namespace

void bind_inversion(py::module_& module, py::class_<Runtime>& runtime_class) {
  module.attr("SAMPLERS") =
      py::tuple(py::cast(std::vector(std::begin(kSamplers), std::end(kSamplers))));
  module.attr("RULES") = py::tuple(py::cast(std::vector(std::begin(kRules), std::end(kRules))));
  module.attr("MAX_ROWS") = kMaxRows;
  module.attr("MAX_COVARIANCE_ROWS") = kMaxCovarianceRows;
  module.attr("BLANK") = kUnspecified;
  module.def("check_row_count", check_row_count);
  module.def("format_row_label", format_row_label);
  module.def("diagnose_chains", diagnose_draws);
  module.def("locate", locate_wells);
  module.def("compute_error_features", compute_features);
  module.def("find_misfit", find_misfit);
  module.def("chi2", [](const Doubles& value, const Doubles& sigma, const Doubles& predicted) {
    require(value.size() == sigma.size() && value.size() == predicted.size(), Cause::input,
            "`value`, `sigma` and `predicted` have " + std::to_string(value.size()) + ", " +
                std::to_string(sigma.size()) + " and " + std::to_string(predicted.size()) +
                " entries; expected equal lengths");
    return chi2(span(value), span(sigma), predicted.data());
  });

  py::class_<Labels>(module, "Labels")
      .def(py::init(&make_labels))
      .def("reject_rows", [](const Labels& labels, const std::vector<bool>& is_invalid,
                             const std::string& problem) {
        labels.reject([&](Index row) { return is_invalid.at(row); }, problem);
      });

  py::class_<Observations>(module, "Wells")
      .def(py::init(&make_observations), py::arg("labels"), py::arg("x"), py::arg("y"),
           py::arg("value"), py::arg("is_head"), py::arg("output"), py::arg("layer"),
           py::arg("sigma"), py::arg("relative_noise"), py::arg("time") = py::none(),
           py::arg("cell") = py::none(), py::arg("bias_sigma") = py::none(),
           py::arg("covariance") = py::none())
      .def("compute_absolute_sigma", [](Observations observations, std::optional<double> relative,
                                        std::optional<double> shared) {
        observations.validate_and_resolve_sigma(
            {relative, shared, shared ? std::vector<double>() : observations.sigma});
        return to_array(observations.sigma);
      });

  py::class_<Likelihood>(module, "Likelihood")
      .def(py::init([](const Runtime& runtime, const Observations& observations) {
        return Likelihood(runtime.plan(), observations, nullptr);
      }))
      .def("step_size", [](const Likelihood& self, const GuidanceConstants& constants) {
        return self.step_size(to_guidance(constants));
      });

  py::class_<Request>(module, "Request")
      .def(py::init<py::handle, std::uint64_t, py::handle, py::handle, std::optional<Floats>,
                    std::optional<std::string>, std::optional<GuidanceConstants>, bool,
                    std::optional<Floats>, py::handle, py::object, py::handle>(),
           py::arg("samples"), py::arg("seed"), py::arg("first_sample"), py::arg("steps"),
           py::arg("initial_noise") = py::none(), py::arg("sampler") = py::none(),
           py::arg("guidance") = py::none(), py::arg("check") = false,
           py::arg("start") = py::none(), py::arg("ess") = py::none(),
           py::arg("simulator") = py::none(), py::arg("max_runs") = py::none());

  runtime_class.def("invert", run_inversion)
      .def("sample_prior", draw_prior_samples)
      .def("surrogate", predict_states)
      .def("misfit_gradient", compute_misfit_gradient)
      .def("profile", profile_kernels)
      .def("take_moves", take_moves)
      .def("best_fit", compute_map_estimate);
}

}  // namespace ldps
