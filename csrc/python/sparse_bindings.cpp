// Exposes the sparse direct solver by itself, for tests.
#include "flow/sparse/sparse_solver.h"
#include "python/bindings.h"

namespace ldps {
namespace {

// A solver with one set of factors. Arrays have the shape (matrices, entries).
class BoundSparseSolver {
 public:
  BoundSparseSolver(int node_count, const Array<std::int32_t>& first,
                    const Array<std::int32_t>& second, const std::string& isa, bool is_fp64,
                    bool is_symmetric)
      : node_count_(node_count),
        edge_count_(first.size()),
        options_{flow::select_isa(isa),
                 is_fp64 ? flow::FactorPrecision::fp64 : flow::FactorPrecision::fp32, is_symmetric},
        pattern_(node_count, span(first), span(second)),
        solver_(pattern_, options_),
        factors_(solver_.allocate_factors()) {}

  int get_lane_count() const { return flow::get_lane_count(options_.isa); }
  double estimate_flops() const { return pattern_.estimate_cost(options_).factorize_flops; }

  // Returns the lanes with an invalid pivot, and the solutions.
  std::pair<flow::LaneMask, Array<double>> factorize(const Array<double>& column_sums,
                                                     const Array<double>& upper,
                                                     const Array<double>& lower,
                                                     const Array<double>& right_sides) {
    const auto sums = interleave(column_sums, node_count_);
    const auto above = interleave(upper, edge_count_), below = interleave(lower, edge_count_);
    auto x = interleave(right_sides, node_count_);
    const int row_count = int(right_sides.shape(0));
    const flow::LaneMask failed =
        solver_.factorize({sums.data(), above.data(), below.data()}, factors_, row_count, x.data());
    return {failed, deinterleave(x, row_count)};
  }

  Array<double> solve(const Array<double>& right_sides, bool is_transposed) {
    auto x = interleave(right_sides, node_count_);
    const int row_count = int(right_sides.shape(0));
    if (is_transposed) {
      solver_.solve_transposed(factors_, x.data(), row_count);
    } else {
      solver_.solve(factors_, x.data(), row_count);
    }
    return deinterleave(x, row_count);
  }

 private:
  flow::AlignedArray<double> interleave(const Array<double>& rows, py::ssize_t size) const {
    const int lane_count = get_lane_count();
    require(rows.ndim() == 2 && rows.shape(0) <= lane_count && rows.shape(1) == size, Cause::input,
            "expected an array of at most " + std::to_string(lane_count) + " rows and exactly " +
                std::to_string(size) + " columns");
    flow::AlignedArray<double> lanes(size * lane_count);
    for (py::ssize_t i = 0; i < rows.size(); ++i) {
      lanes[i % size * lane_count + i / size] = rows.data()[i];
    }
    return lanes;
  }

  Array<double> deinterleave(const flow::AlignedArray<double>& x, py::ssize_t row_count) const {
    constexpr py::ssize_t kItemSize = sizeof(double);
    return py::array_t<double>({row_count, node_count_}, {kItemSize, kItemSize * get_lane_count()},
                               x.data());
  }

  py::ssize_t node_count_, edge_count_;
  flow::FactorOptions options_;
  flow::SparsePattern pattern_;
  flow::SparseSolver solver_;
  flow::Factors factors_;
};

}  // namespace

void bind_sparse_solver(py::module_& module) {
  py::class_<BoundSparseSolver>(module, "SparseSolver")
      .def(py::init<int, const Array<std::int32_t>&, const Array<std::int32_t>&, const std::string&,
                    bool, bool>())
      .def_property_readonly("lane_count", &BoundSparseSolver::get_lane_count)
      .def_property_readonly("estimated_flops", &BoundSparseSolver::estimate_flops)
      .def("factorize", &BoundSparseSolver::factorize)
      .def("solve", &BoundSparseSolver::solve);
}

}  // namespace ldps
