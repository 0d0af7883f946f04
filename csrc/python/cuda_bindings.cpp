// ldps_engine._cuda: a separate module, so that the CPU backend loads no CUDA code.
#include <pybind11/pybind11.h>

#include "backends/cuda/cuda.h"

namespace py = pybind11;
using namespace ldps;

PYBIND11_MODULE(_cuda, module) {
  py::module_::import("ldps_engine._runtime");  // registers the types Backend and Precision

  module.def("device_name", cuda::device_name);  // raises RuntimeError on failure
  module.def("is_gpu_present", cuda::is_gpu_present);
  module.def("memory", cuda::get_total_memory);
  module.def("call_on", [](int device, const py::object& work) {
    py::object result;
    cuda::call_on_device(device, [&] { result = work(); });
    return result;
  });
  module.def("backend", [](int device, Precision precision) -> BackendFactory {
    return [=](const Plan& plan) { return cuda::make_backend(plan, device, precision); };
  });
}
