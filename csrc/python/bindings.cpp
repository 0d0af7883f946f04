// ldps_engine._runtime: plans, backends and single networks. inversion_bindings.cpp has the rest.
#include "python/bindings.h"

#include "backends/cpu/cpu.h"
#include "inference/load.h"
#include "python/argument_bindings.h"
#include "python/delegate_bindings.h"

namespace ldps {
void bind_flow(py::module_& module);  // flow_bindings.cpp
}

using namespace ldps;

namespace {

// Returns the network called `name`. Throws if the plan lacks it, or if `step` is out of range.
Net parse_network(const Runtime& runtime, const std::string& name, int step) {
  const Net net = name == "denoiser"  ? Net::denoiser
                  : name == "decoder" ? Net::decoder
                                      : Net::surrogate;
  require(runtime.plan()[net].has_value(), Cause::input, "the plan has no " + name);
  require(step >= 0 && step < Index(runtime.plan().alpha_bar.size()), Cause::input,
          "`step` is " + std::to_string(step) + "; expected 0 to " +
              std::to_string(runtime.plan().alpha_bar.size() - 1));
  return net;
}

Floats run_forward(const Runtime& runtime, const std::string& name, const Floats& x, int step) {
  const Net net = parse_network(runtime, name, step);
  const Index row_count = count_rows(x, runtime.plan()[net]->inputs);
  Floats y({row_count, runtime.plan()[net]->outputs});
  float* y_data = y.mutable_data();
  run_without_gil(py::none(), [&](const ProgressCallback& report_progress) {
    runtime.forward(net, row_count, x.data(), step, y_data, report_progress);
  });
  return y;
}

py::tuple load_plan(std::string_view plan, const std::string& backend,
                    const std::vector<std::pair<Precision, BackendFactory>>& candidates) {
  LoadedRuntime loaded;
  run_without_gil(py::none(),
                  [&](const ProgressCallback&) { loaded = load(plan, backend, candidates); });
  return py::make_tuple(std::move(loaded.runtime), get_precision_name(loaded.precision));
}

py::tuple load_on_selected_backend(std::string_view plan, const Candidates& gpu_candidates,
                                   const Candidates& cpu_candidates,
                                   const BackendFactory& cpu_reference) {
  Selection selection;
  run_without_gil(py::none(), [&](const ProgressCallback&) {
    selection = select_backend(plan, gpu_candidates, cpu_candidates, cpu_reference);
  });
  return py::make_tuple(std::move(selection.loaded.runtime),
                        get_precision_name(selection.loaded.precision), selection.fallback_reason);
}

// A stream that runs single programs, for tests and for fitting a packed model's prior.
struct ProgramRunner {
  const Runtime& runtime;
  int batch;
  std::unique_ptr<Stream> stream;

  Floats run(const std::string& name, const Floats& x, int step, ProgramKind kind) const {
    const Net net = parse_network(runtime, name, step);
    if (kind == ProgramKind::jvp) stream->require_jvp(net);
    const Network& network = *runtime.plan()[net];
    const Tensor input = stream->allocate_tensor(batch, network.get_input_size(kind));
    const Tensor output = stream->allocate_tensor(batch, network.get_output_size(kind));
    require(count_rows(x, input.cols) == batch, Cause::input,
            "`x` has " + std::to_string(count_rows(x, input.cols)) +
                " rows; expected batch_size=" + std::to_string(batch));
    stream->upload(input, x.data());
    stream->run_program(net, kind, input, output, step);
    Floats y({output.rows, output.cols});
    stream->download(y.mutable_data(), output);
    return y;
  }
};

void translate_exception(std::exception_ptr exception) {
  try {
    if (exception) std::rethrow_exception(exception);
  } catch (const Error& error) {
    const bool is_input_error = error.cause == Cause::input || error.cause == Cause::data;
    const char* class_name = is_input_error                 ? "InputError"
                             : error.cause == Cause::model  ? "ModelError"
                             : error.cause == Cause::device ? "DeviceError"
                                                            : "SamplingError";
    std::string message = error.what();
    if (error.cause == Cause::data) message += "; check=False (--no-check) inverts them anyway";
    py::set_error(py::module_::import("ldps_engine.errors").attr(class_name), message.c_str());
  }
}

}  // namespace

PYBIND11_MODULE(_runtime, module) {
  py::register_local_exception_translator(translate_exception);
  module.def("isas", cpu::list_supported_isas);
  module.def("has_bf16", cpu::supports_bf16);
  module.def("checksum", compute_checksum);

  py::enum_<Precision>(module, "Precision")
      .value("fp32", Precision::fp32)
      .value("bf16", Precision::bf16)
      .value("fp16", Precision::fp16);

  py::class_<ProgramRunner>(module, "Programs")
      .def("forward", [](const ProgramRunner& runner, const std::string& name, const Floats& x,
                         int step) { return runner.run(name, x, step, ProgramKind::forward); })
      .def("vjp", [](const ProgramRunner& runner, const std::string& name,
                     const Floats& dy) { return runner.run(name, dy, 0, ProgramKind::vjp); })
      .def("jvp", [](const ProgramRunner& runner, const std::string& name, const Floats& dx) {
        return runner.run(name, dx, 0, ProgramKind::jvp);
      });

  py::class_<BackendFactory>(module, "Backend");

  py::class_<Runtime> runtime_class(module, "Runtime");
  runtime_class
      .def(py::init<std::string_view, const BackendFactory&>(),
           py::call_guard<py::gil_scoped_release>())
      .def(py::init<std::string_view, int, const std::string&, Precision>(),
           py::call_guard<py::gil_scoped_release>())
      .def("forward", run_forward)
      .def(
          "open",
          [](const Runtime& runtime, int batch) {
            return ProgramRunner{runtime, batch, runtime.backend().open_stream({1, batch})};
          },
          py::keep_alive<0, 1>());

  module.def("list_precision_candidates", list_precision_candidates);
  module.def("check_flow_options", check_flow_options);
  module.def("describe_network_requirement", describe_network_requirement);
  module.def("load", load_plan);
  module.def("select_backend", load_on_selected_backend);
  bind_arguments(module);
  bind_flow(module);
  bind_sparse_solver(module);
  bind_delegate(module);
  bind_inversion(module, runtime_class);
}
