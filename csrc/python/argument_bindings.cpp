#include "python/argument_bindings.h"

#include "core/grid_transform.h"
#include "inference/locators.h"

namespace ldps {
namespace {

bool is_integer(const py::handle& value) {
  const auto integral = py::module_::import("numbers").attr("Integral");
  return !py::isinstance<py::bool_>(value) && py::isinstance(value, integral);
}

// C takes a seed as uint64_t, so only Python can pass an invalid one.
std::uint64_t parse_seed(const py::object& seed) {
  const bool is_valid = is_integer(seed) && seed >= py::int_(0) && seed <= py::int_(UINT64_MAX);
  require(is_valid, Cause::input,
          "seed must be an integer from 0 to 18,446,744,073,709,551,615, not " +
              std::string(py::repr(seed)));
  return py::int_(seed).cast<std::uint64_t>();
}

std::string parse_python_choice(const std::string& name, const py::handle& value,
                                const std::vector<std::string>& choices) {
  std::vector<const char*> choice_pointers;
  for (const std::string& choice : choices) choice_pointers.push_back(choice.c_str());
  // repr() escapes lone surrogates, which cannot be encoded as UTF-8.
  const bool is_text = py::isinstance<py::str>(value) && value.attr("isprintable")().cast<bool>();
  const std::string text = is_text ? py::str(value) : py::repr(value);
  return choices[parse_choice(name.c_str(), text, choice_pointers)];
}

void require_equal_sizes(const Array<double>& x, const Array<double>& y) {
  require(x.size() == y.size(), Cause::input,
          "y has " + std::to_string(y.size()) + " values; expected " + std::to_string(x.size()) +
              ", as x has");
}

py::tuple transform_to_cells(std::string_view grid_json, const Array<double>& x,
                             const Array<double>& y) {
  require_equal_sizes(x, y);
  const GridTransform transform(read_grid(grid_json));
  Array<double> columns(x.size()), rows(x.size());
  for (Index i = 0; i < x.size(); ++i) {
    const auto [column, row] = transform.to_cells(x.data()[i], y.data()[i]);
    columns.mutable_data()[i] = column;
    rows.mutable_data()[i] = row;
  }
  return py::make_tuple(columns, rows);
}

Array<Index> locate_cells(std::string_view grid_json, const Array<double>& x,
                          const Array<double>& y, Index level) {
  require_equal_sizes(x, y);
  const Grid grid = read_grid(grid_json);
  const std::unique_ptr<Locator> locator = make_locator(grid);
  Array<Index> cells(x.size());
  for (Index i = 0; i < x.size(); ++i)
    cells.mutable_data()[i] = locator->find_cell({x.data()[i], y.data()[i]}, level).value_or(-1);
  return cells;
}

}  // namespace

IntegerArgument to_integer_argument(const py::handle& value) {
  IntegerArgument argument(INT64_MIN, py::repr(value));
  if (!is_integer(value)) return argument;
  int overflow;
  const Index integer =
      PyLong_AsLongLongAndOverflow(py::int_(value.cast<py::object>()).ptr(), &overflow);
  if (!overflow) argument.value = integer;
  return argument;
}

std::optional<IntegerArgument> to_optional_integer_argument(const py::handle& value) {
  return value.is_none() ? std::nullopt : std::optional(to_integer_argument(value));
}

void bind_arguments(py::module_& module) {
  module.def("parse_integer", [](const char* name, py::handle value, Index low, Index high) {
    return parse_integer(name, to_integer_argument(value), low, high);
  });
  module.def("parse_seed", parse_seed);
  module.def("parse_choice", parse_python_choice);
  module.def("sample_count",
             [](py::handle samples) { return sample_count(to_integer_argument(samples)); });
  module.def("thread_count", [](py::handle threads) {
    return thread_count(to_optional_integer_argument(threads));
  });
  module.def("transform_to_cells", transform_to_cells);
  module.def("locate_cells", locate_cells);
}

}  // namespace ldps
