// Helpers that the binding files of ldps_engine._runtime share.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "inference/runtime.h"

namespace py = pybind11;

namespace ldps {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
using Floats = Array<float>;

template <class T>
std::span<const T> span(const Array<T>& array) {
  return {array.data(), size_t(array.size())};
}

inline Index count_rows(const Floats& array, Index cols) {
  require(array.size() % cols == 0, Cause::input,
          "the array has " + std::to_string(array.size()) + " values; expected a multiple of " +
              std::to_string(cols));
  return array.size() / cols;
}

// Runs work(progress) without the GIL. Each progress report acquires it, and raises a pending
// KeyboardInterrupt.
template <class Work>
void run_without_gil(const py::object& callback, const Work& work) {
  const py::gil_scoped_release release;
  work([&](double fraction) {
    const py::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    if (!callback.is_none()) callback(fraction);
  });
}

void bind_inversion(py::module_& module, py::class_<Runtime>& runtime_class);
void bind_sparse_solver(py::module_& module);

}  // namespace ldps
