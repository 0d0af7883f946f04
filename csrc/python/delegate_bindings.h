// The part of ldps_engine._runtime with which Python code implements a Delegate. Pointers are
// passed to Python as integers.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "backends/delegate/delegate.h"
#include "inference/runtime.h"

namespace ldps {

// Wraps `object` in a pointer that can be copied and destroyed without holding the GIL.
inline std::shared_ptr<pybind11::object> make_gil_safe_pointer(pybind11::object object) {
  return {new pybind11::object(std::move(object)), [](pybind11::object* pointer) {
            const pybind11::gil_scoped_acquire gil;
            delete pointer;
          }};
}

// Adds `ExternalStream`, `create_cpu_backend` and `create_delegate_backend` to `module`.
inline void bind_delegate(pybind11::module_& module) {
  namespace py = pybind11;
  using Address = std::uintptr_t;

  py::class_<StreamResources>(module, "ExternalStream")
      .def_readonly("batch", &StreamResources::batch)
      .def_property_readonly(
          "handle", [](const StreamResources& resources) { return Address(resources.handle); })
      .def("allocate", [](const StreamResources& resources,
                          Index float_count) { return Address(resources.allocate(float_count)); })
      .def(
          "wait", [](const StreamResources& resources) { resources.wait(); },
          py::call_guard<py::gil_scoped_release>());

  module.def("create_cpu_backend", make_cpu_factory, py::arg("isa"), py::arg("threads") = 1,
             py::arg("precision") = Precision::fp32);

  // `runner_factory` takes an ExternalStream, and returns a callable that takes the members of a
  // NetworkCall.
  module.def(
      "create_delegate_backend", [](const BackendFactory& native_factory, py::object runner_factory,
                                    Index max_batch_size, const decltype(Delegate::flops)& flops) {
        require(max_batch_size > 0, Cause::input,
                "`max_batch_size` is " + std::to_string(max_batch_size) + "; expected at least 1");
        const auto create_runner =
            [factory = make_gil_safe_pointer(runner_factory)](const StreamResources& resources) {
              const py::gil_scoped_acquire gil;
              return [runner = make_gil_safe_pointer((*factory)(StreamResources(resources)))](
                         const NetworkCall& call) {
                const py::gil_scoped_acquire gil;
                (*runner)(call.network_name, call.program_name, call.row_count, Address(call.input),
                          Address(call.output), Address(call.timesteps));
              };
            };
        return make_delegating_factory(native_factory, {create_runner, max_batch_size, flops});
      });
}

}  // namespace ldps
